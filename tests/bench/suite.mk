# Benchmarks. They judge nothing; docs/results.md has their figures.

.PHONY: bench

$(TESTS)/bench/%: tests/bench/%.c $(PROGRAM_HEADERS) $(SIM_DRIVER)
	$(call link_program)

bench: $(LIBRARY) $(TESTS)/bench/launches
	@BUILD=$(BUILD) PYTHONPATH=tests/support $(PYTHON) tests/bench/launches.py
