# Real frameworks and servers on the simulator.

.PHONY: test-clients
test-clients: $(LIBRARY) sim $(METAL)/libvramgov.so $(METAL)/libtinygrad_glue.so \
              $(call need,pytest torch-new torch-old tinygrad mlx-cpu mlx-cuda)
	@$(PYTEST) tests/clients $(ARGS)
