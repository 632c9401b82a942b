# Builds the helper. For a cross or sanitizer build, set CC or CFLAGS, and BUILD and OUTPUT beside them.
BUILD ?= ../build/native
OUTPUT ?= ../perflat/record/perflat-helper
WERROR ?= -Werror

FLAGS := -std=c11 -D_GNU_SOURCE -O2 -g -pthread -Wall -Wextra $(WERROR) $(CFLAGS)
OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard *.c))

# Renamed into place, so that a recording that starts meanwhile never runs half a file.
$(OUTPUT): $(OBJECTS)
	$(CC) $(FLAGS) $(LDFLAGS) -o $@.$$$$ $^ && mv -f $@.$$$$ $@

$(BUILD)/%.o: %.c Makefile | $(BUILD)
	$(CC) $(FLAGS) -MMD -MP -c -o $@ $<

$(BUILD):
	mkdir -p $@

clean:
	rm -rf $(BUILD) $(OUTPUT)

.PHONY: clean
-include $(OBJECTS:.o=.d)
