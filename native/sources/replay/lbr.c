#include "sources/replay/lbr.h"

#include "unwind/arch.h"
#include "unwind/elf_image.h"

enum { MAX_CALLS = 64 }; // Processors keep 32 at most.

// LBR has the address of a call, and stacks have the address after it. Without the code, one byte on serves
// for the name, which is looked up just before a return address.
static uint64_t return_address(const struct process *process, uint64_t call) {
    const struct mapping *mapping = process ? find_mapping(process->space.mappings, call) : NULL;
    if (!mapping || !mapping->code.image)
        return call + 1;
    uint64_t offset = call - mapping->code.start + mapping->code.file_offset;
    const uint8_t *code = elf_image_at_offset(mapping->code.image, offset, ARCH_DECODE_WINDOW);
    struct arch_instruction instruction = {0};
    if (code)
        arch_decode_instruction(code, &instruction);
    return call + (instruction.flow == FLOW_CALL ? instruction.size : 1);
}

void take_lbr_frames(struct raw_sample *raw, const struct perf_sample *sample) {
    static uint64_t frames[1 + MAX_CALLS];
    // An entry's words are the branch's source, its target and its flags.
    struct address_list words = {sample->branches, 3 * sample->branch_count};
    size_t count = MIN(sample->branch_count, MAX_CALLS);
    if (!count)
        return;
    // A sample in the kernel may not say where the user's code stood. The last call led to that function.
    frames[0] = raw->user_frames.count ? address_at(raw->user_frames, 0) : address_at(words, 1);
    for (size_t index = 0; index < count; index++)
        frames[1 + index] = return_address(raw->process, address_at(words, 3 * index));
    raw->user_frames = (struct address_list){frames, 1 + count};
}
