# Builds the helper. For a cross or sanitizer build, set CC or CFLAGS, and BUILD and OUTPUT beside them.
BUILD ?= ../build/native
OUTPUT ?= ../perflat/record/perflat-helper
PROBES ?= ../perflat/probes/perflat-probes.so
PRELOAD ?= ../perflat/record/perflat-timer.so
WERROR ?= -Werror
PYTHON ?= python3

FLAGS := -std=c11 -D_GNU_SOURCE -O2 -g -I. -I$(BUILD) -pthread -Wall -Wextra $(WERROR) $(CFLAGS)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(filter-out probes/% preload/%,$(wildcard */*.c */*/*.c)))

all: $(OUTPUT) probes preload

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

# It links nothing and binds at once, so a signal handler calls no code but its own. Its wrappers rely on -O2's tail calls.
PRELOAD_SOURCES := $(wildcard preload/*.c) sources/timer/preloading.c cpython/frames.c
INLINE_ATOMICS = $(shell $(CC) -mno-outline-atomics -E -xc /dev/null >/dev/null 2>&1 && echo -mno-outline-atomics)
preload: $(PRELOAD)
$(PRELOAD): $(PRELOAD_SOURCES) $(wildcard $(addsuffix /*.h,preload sources/timer cpython base unwind)) $(BUILD)/tables.h
	$(CC) -std=c11 -D_GNU_SOURCE -U_FORTIFY_SOURCE -DPYTHON_SNAPSHOT_PAGES=4 -O2 -I. -I$(BUILD) -Wall -Wextra $(WERROR) \
	    -fPIC -fvisibility=hidden -fno-stack-protector $(INLINE_ATOMICS) -shared -nostdlib -Wl,-z,now,-z,nodelete \
	    -o $@.$$$$ $(PRELOAD_SOURCES) && mv -f $@.$$$$ $@

clean:
	rm -rf $(BUILD) $(OUTPUT) $(PROBES) $(PRELOAD)

.PHONY: all clean probes preload
-include $(OBJECTS:.o=.d)
