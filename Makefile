# A short front to CMake. Whatever Python tool is missing is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
PYTEST_FLAGS ?=
SOAK_FLAGS ?=
FUZZ_FLAGS ?=

BIN := $(abspath $(VENV))/bin
CMAKE := $(or $(shell command -v cmake),$(BIN)/cmake)
C_FILES = $(shell find include src cli plugins tests examples -name '*.[ch]' 2>/dev/null)

.PHONY: all demo test sanitize soak growth fuzz races lint check-release docs format clean
MAKEFLAGS += --no-print-directory

all: | $(CMAKE)
	@$(CMAKE) -S . -B $(BUILD) --log-level=WARNING $(CMAKE_FLAGS)
	@$(CMAKE) --build $(BUILD) --parallel $(JOBS)

demo: all
	$(BUILD)/netfold examples/classifier.onnx $(BUILD)/classifier.onnx
	$(BUILD)/netfold examples/classifier.onnx $(BUILD)/classifier.tflite

test: override CMAKE_FLAGS += -DNETFOLD_TESTS=ON
test: all $(VENV)/installed
	cd $(BUILD) && $(dir $(CMAKE))ctest --output-on-failure --parallel $(JOBS)
	NETFOLD=$(abspath $(BUILD))/netfold $(BIN)/pytest -q -n $(JOBS) $(PYTEST_FLAGS)

sanitize:
	$(MAKE) test BUILD=$(BUILD)-sanitize PYTEST_FLAGS="$(PYTEST_FLAGS)" CMAKE_FLAGS="$(CMAKE_FLAGS) \
		-DNETFOLD_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG='-Og -g1'"

soak: all $(VENV)/installed
	NETFOLD=$(abspath $(BUILD))/netfold PYTHONPATH=tests $(BIN)/python -m tests.random.soak \
		$(BUILD)/soak $(SOAK_FLAGS)

growth: all $(VENV)/installed
	NETFOLD=$(abspath $(BUILD))/netfold PYTHONPATH=tests $(BIN)/python tests/robustness/growth.py

fuzz: all $(VENV)/installed
	$(CMAKE) -S . -B $(BUILD)-fuzz --log-level=WARNING -DCMAKE_C_COMPILER=clang \
		-DNETFOLD_SANITIZE=address,undefined,fuzzer-no-link -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG='-O1 -g1'
	$(CMAKE) --build $(BUILD)-fuzz --parallel $(JOBS) --target fuzz
	test -d $(BUILD)-fuzz/seeds || $(MAKE) test PYTEST_FLAGS=--basetemp=$(abspath $(BUILD))-fuzz/seeds
	$(BIN)/python tests/fuzz/run.py $(BUILD)-fuzz/fuzz $(BUILD)-fuzz/work --seeds $(BUILD)-fuzz/seeds \
		--jobs $(JOBS) $(FUZZ_FLAGS)

races: | $(CMAKE)
	$(CMAKE) -S . -B $(BUILD)-races --log-level=WARNING -DNETFOLD_TESTS=ON -DNETFOLD_SANITIZE=thread \
		-DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-g1
	$(CMAKE) --build $(BUILD)-races --parallel $(JOBS) --target test_threads
	$(BUILD)-races/test_threads

lint: override CMAKE_FLAGS += -DNETFOLD_TESTS=ON
lint: all $(VENV)/installed
	clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -n 8 -P $(JOBS) clang-tidy --quiet -p $(BUILD)

check-release: all
	tests/release/check

docs: all
	$(PYTHON) docs/generate.py $(BUILD)/netfold

format: $(VENV)/installed
	clang-format -i $(C_FILES)
	$(BIN)/ruff format

clean:
	rm -rf $(BUILD) $(BUILD)-sanitize $(BUILD)-fuzz $(BUILD)-races

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(BIN)/cmake: | $(BIN)/pip
	$(BIN)/pip install --quiet cmake

$(VENV)/installed: tests/requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	@touch $@
