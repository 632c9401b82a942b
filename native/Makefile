# Builds the helper. For a cross or sanitizer build, set CC or CFLAGS, and BUILD and OUTPUT beside them.
BUILD ?= ../build/native
OUTPUT ?= ../perflat/record/perflat-helper
PROBES ?= ../perflat/probes/perflat-probes.so
WERROR ?= -Werror
PYTHON ?= python3

FLAGS := -std=c11 -D_GNU_SOURCE -O2 -g -I. -I$(BUILD) -pthread -Wall -Wextra $(WERROR) $(CFLAGS)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out probes/%,$(wildcard */*.c */*/*.c)))

all: $(OUTPUT) probes

# Renamed into place, so that a recording that starts meanwhile never runs half a file.
$(OUTPUT): $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) -o $@.$$$$ $^ && mv -f $@.$$$$ $@

$(BUILD)/tables.h: ../scripts/c_layouts.py ../perflat/recording/tables.py
	@mkdir -p $(@D)
	"$(PYTHON)" -I -S $< > $@.$$$$ && mv -f $@.$$$$ $@

$(BUILD)/%.o: %.c Makefile | $(BUILD)/tables.h
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -MMD -MP -c -o $@ $<

# Loaded into the target by perflat/probes/, so a sanitizer's CFLAGS must not reach it.
probes: $(PROBES)
$(PROBES): $(wildcard probes/*.c)
	$(CC) -std=c11 -D_GNU_SOURCE -O2 -Wall -Wextra $(WERROR) -shared -fPIC -pthread -o $@.$$$$ $^ && mv -f $@.$$$$ $@

clean:
	rm -rf $(BUILD) $(OUTPUT) $(PROBES)

.PHONY: all clean probes
-include $(OBJECTS:.o=.d)
