// Finds the one entry of .eh_frame that covers an address, and touches as little else as it can.
#pragma once

#include "unwind/dwarf_cursor.h"
#include "unwind/elf_image.h"

// An FDE together with its CIE.
struct eh_frame_entry {
    struct elf_range function;
    struct dwarf_cursor common_program, program;
    uint64_t code_alignment, data_alignment, return_column;
    uint8_t pointer_encoding;
    bool has_augmentation_data, is_signal_frame;
};

bool eh_frame_find(const struct elf_image *image, uint64_t address, struct eh_frame_entry *entry);

// Reads a pointer in one of the DW_EH_PE encodings.
uint64_t eh_frame_pointer(struct dwarf_cursor *cursor, uint8_t encoding);
