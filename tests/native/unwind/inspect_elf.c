// Answers questions about an ELF file, one a line, in JSON:
//   code ADDRESS    the instruction's size, its table's rule, and the rule inferred from the code
//   symbol NAME, exported NAME, section NAME, build_id -, truncate -
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "unwind/dwarf_cfi.h"
#include "unwind/infer.h"

static void print_rule(struct unwind_rule rule) {
    static const char *const places[] = {"sp", "fp", "base", "lr", "cfa", "unchanged", "unknown"};
    if (rule.kind != RULE_TABLE && rule.kind != RULE_INFERRED) {
        printf(rule.kind == RULE_OUTERMOST ? "\"outermost\"" : "null");
        return;
    }
    printf("{\"cfa\": [\"%s\", %d], \"is_loaded\": %d", places[rule.cfa_register], rule.cfa_offset,
           rule.cfa_is_loaded);
    for (int index = 0; index < SAVED_COUNT; index++)
        printf(", \"%s\": [\"%s\", %d]", index == SAVED_RETURN ? "return" : places[index],
               places[rule.saved_places[index]], rule.saved_offsets[index]);
    printf("}");
}

static void print_code(const struct elf_image *image, uint64_t address) {
    struct unwind_mapping mapping = {.end = UINT64_MAX, .image = image};
    struct unwind_code code;
    unwind_code_init(&code, &(struct unwind_target){0}, &mapping);
    uint64_t file_offset = 0;
    elf_image_address_to_offset(image, address, &file_offset);
    struct arch_instruction instruction;
    unwind_code_decode(&code, file_offset, &instruction);
    printf("{\"size\": %d, \"stops\": %d, \"is_spin_hint\": %d, \"table\": ", instruction.size,
           instruction.flow == FLOW_STOP, arch_is_spin_hint(elf_image_at_offset(image, file_offset, 4), 4));
    struct eh_frame_entry entry;
    print_rule(eh_frame_find(image, address, &entry) ? dwarf_cfi_row_at(&entry, address).rule
                                                     : (struct unwind_rule){0});
    printf(", \"inferred\": ");
    print_rule(unwind_infer_rule(&code, file_offset, NULL));
    printf("}");
}

static void print_build_id(const struct elf_image *image) {
    size_t size;
    const uint8_t *id = elf_image_build_id(image, &size);
    printf("\"");
    for (size_t index = 0; id && index < size; index++)
        printf("%02x", id[index]);
    printf("\"");
}

int main(int argc, char **argv) {
    struct elf_image *image = argc == 2 ? elf_image_open(open(argv[1], O_RDONLY)) : NULL;
    if (!image)
        return 2;
    char question[16], subject[512];
    while (scanf("%15s %511s", question, subject) == 2) {
        struct elf_range range;
        if (strcmp(question, "code") == 0)
            print_code(image, strtoull(subject, NULL, 10));
        else if (strcmp(question, "build_id") == 0)
            print_build_id(image);
        else if (strcmp(question, "truncate") == 0)
            printf("%d", truncate(argv[1], 0));
        else if (strcmp(question, "symbol") == 0     ? elf_image_symbol(image, subject, &range)
                 : strcmp(question, "exported") == 0 ? elf_image_dynamic_symbol(image, subject, &range)
                                                     : elf_image_section(image, subject, &range))
            printf("[%lu, %lu]", range.address, range.size);
        else
            printf("null");
        printf("\n");
    }
    return 0;
}
