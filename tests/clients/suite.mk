# Real frameworks and servers, on the simulator and on the CPU.

.PHONY: test-clients test-pytorch

$(TESTS)/libbooks.so: tests/clients/programs/books.c $(SIM_DRIVER)
	$(call link_program,$(SHARED))

$(TESTS)/random.gguf: tests/clients/programs/write_gguf.py | $(call need,gguf)
	$(call step,write)
	$(Q)$(call with,gguf) $(PYTHON) $< $@

test-clients: $(LIBRARY) $(COMMAND) sim $(METAL)/libvramgov.so $(METAL)/libtinygrad_glue.so \
              $(TESTS)/libbooks.so $(TESTS)/random.gguf $(TESTS)/libvramgov-counting-maps.so \
              $(HOST_LIBRARY) build/reranker/onnx/model.onnx \
              $(call need,pytest torch-new torch-old tinygrad mlx-cpu mlx-cuda) \
              $(call need,llama-cpp onnxruntime jax cupy numba transformers models nvml-py) \
              $(if $(filter x86_64,$(MACHINE)),$(call need,libcuda-575 libcuda-595))
	@$(PYTEST) --numprocesses=2 tests/clients $(ARGS)

# Another release that scripts/requirements/ has, in place of the newest. CI has no time for these.
TORCH ?= 2.14
# 2.5 has no keep_graph, and throws at a trim inside use_mem_pool, which adds a warning.
NOT_FOR_2.5 := and not itself_keeps and not private_pool
test-pytorch: $(LIBRARY) $(HOST_LIBRARY) sim $(TESTS)/libbooks.so \
              $(call need,pytest nvml-py torch-$(TORCH))
	@TORCH_WHEEL=torch-$(TORCH) $(PYTEST) --numprocesses=2 -k "not torch-old $(NOT_FOR_$(TORCH))" \
	    $(addprefix tests/clients/test_pytorch,.py _harm.py _limit.py) $(ARGS)
