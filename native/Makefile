# Builds the helper. For a cross or sanitizer build, set CC or CFLAGS, and BUILD and OUTPUT beside them.
BUILD ?= ../build/native
OUTPUT ?= ../perflat/record/perflat-helper
LITERT_PROFILER ?= ../perflat/probes/frameworks/litert-profiler.so
WERROR ?= -Werror

FLAGS := -std=c11 -D_GNU_SOURCE -O2 -g -pthread -Wall -Wextra $(WERROR) $(CFLAGS)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard *.c))

all: $(OUTPUT) probes

# Renamed into place, so that a recording that starts meanwhile never runs half a file.
$(OUTPUT): $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) -o $@.$$$$ $^ && mv -f $@.$$$$ $@

$(BUILD)/%.o: %.c Makefile | $(BUILD)
	$(CC) $(FLAGS) -MMD -MP -c -o $@ $<

$(BUILD):
	mkdir -p $@

# Loaded into the target by `record --ops`, so a sanitizer's CFLAGS must not reach it.
probes: $(LITERT_PROFILER)
$(LITERT_PROFILER): probes/litert_profiler.c
	$(CC) -std=c11 -D_GNU_SOURCE -O2 -Wall -Wextra $(WERROR) -shared -fPIC -o $@.$$$$ $< && mv -f $@.$$$$ $@

clean:
	rm -rf $(BUILD) $(OUTPUT) $(LITERT_PROFILER)

.PHONY: all clean probes
-include $(OBJECTS:.o=.d)
