# Real MLX. These are a Mac's tests, whose rule is in make/darwin.mk. Here they run on the CPU.

.PHONY: test-mlx
test-mlx: $(LIBRARY) $(COMMAND) $(call need,pytest mlx-cpu)
	@$(PYTEST) tests/mlx $(ARGS)

test-clients: test-mlx
