// Names native frames by their files' symbol tables. A recording is named in Python, which a dump cannot wait for.
#pragma once

#include "stacks/builder.h"

// Notes the native frames of the stack that was built last.
void frame_names_want(const struct stack_builder *builder, const struct process *process);
// Writes a META document {"symbol": [MODULE, OFFSET, NODE_TYPE, TEXT]} for each that lies in a function.
void frame_names_write(void);
