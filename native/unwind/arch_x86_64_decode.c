// The length of any x86-64 instruction, and the meaning of the few that move the stack or the pc.
#include "unwind/arch.h"

#ifdef __x86_64__
#include "unwind/arch_x86_64.h"

// What follows each opcode, 16 to a row:
//   .  nothing       m  a ModRM operand     b  a byte           z  a word, or half of one after 66
//   B  m and b       Z  m and z             v  z, or 8 bytes    o  an address
//   w  two bytes     t  m, and for `test` an immediate          p  a prefix        x  not followed
static const char one_byte_forms[] = "mmmmbzxxmmmmbzxx"
                                     "mmmmbzxxmmmmbzxx"
                                     "mmmmbzpxmmmmbzpx"
                                     "mmmmbzpxmmmmbzpx"
                                     "pppppppppppppppp"
                                     "................"
                                     "xxxmppppzZbBxxxx"
                                     "bbbbbbbbbbbbbbbb"
                                     "BZxBmmmmmmmmmmmm"
                                     "..........x....."
                                     "oooo....bz......"
                                     "bbbbbbbbvvvvvvvv"
                                     "BBw.xxBZx.xxxbxx"
                                     "mmmmxxx.mmmmmmmm"
                                     "bbbbxxxxzzxbxxxx"
                                     "pxppx.tt......mm";
static const char two_byte_forms[] = "mmmmx.xxxxxxxmxx"
                                     "mmmmmmmmmmmmmmmm"
                                     "xxxxxxxxmmmmmmmm"
                                     "x.x.xxxxxxxxxxxx"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "BBBBmmm.mmmmmmmm"
                                     "zzzzzzzzzzzzzzzz"
                                     "mmmmmmmmmmmmmmmm"
                                     "xx.mBmxxxxxmBmmm"
                                     "mmmmmmmmmxBmmmmm"
                                     "mmBmBBBm........"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmm"
                                     "mmmmmmmmmmmmmmmx";

enum { MAX_SIZE = 15, REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };
enum opcode_map { MAP_ONE_BYTE, MAP_0F, MAP_0F38, MAP_0F3A, MAP_XOP_8 = 8, MAP_XOP_A = 10 };

struct encoding {
    uint8_t rex, map, opcode;
    const uint8_t *modrm;
    int32_t immediate;
};

static int32_t read_signed(const uint8_t *bytes, int size) {
    int32_t value = (int8_t)bytes[0];
    if (size == 4)
        memcpy(&value, bytes, sizeof value);
    return value;
}

// Consumes an escape, or a VEX, EVEX or XOP prefix.
static enum opcode_map read_map(const uint8_t **next) {
    const uint8_t *code = *next;
    if (code[0] == 0x0F) {
        enum opcode_map map = code[1] == 0x38 ? MAP_0F38 : code[1] == 0x3A ? MAP_0F3A : MAP_0F;
        *next += map == MAP_0F ? 1 : 2;
        return map;
    }
    if (code[0] == 0xC5) {
        *next += 2;
        return MAP_0F;
    }
    if (code[0] == 0xC4 || (code[0] == 0x8F && (code[1] & 0x1F) >= MAP_XOP_8)) {
        *next += 3;
        return code[1] & 0x1F;
    }
    if (code[0] == 0x62) {
        *next += 4;
        return code[1] & 7;
    }
    return MAP_ONE_BYTE;
}

static char form_of(const struct encoding *encoding) {
    switch (encoding->map) {
    case MAP_ONE_BYTE: return one_byte_forms[encoding->opcode];
    case MAP_0F: return two_byte_forms[encoding->opcode];
    case MAP_0F3A: case MAP_XOP_8: return 'B';
    case MAP_XOP_A: return 'Z';
    case 4: case 7: return 'x'; // APX, whose immediates vary.
    default: return 'm';
    }
}

// Returns the instruction's size, or 0.
static int split(const uint8_t *code, struct encoding *encoding) {
    const uint8_t *next = code;
    int word_size = 4, address_size = 8;
    for (; one_byte_forms[*next] == 'p' && next < code + MAX_SIZE; next++) {
        encoding->rex = *next >> 4 == 4 ? *next : 0;
        word_size = *next == 0x66 ? 2 : word_size;
        address_size = *next == 0x67 ? 4 : address_size;
    }
    word_size = encoding->rex & REX_W ? 4 : word_size;
    encoding->map = read_map(&next);
    encoding->opcode = *next++;
    char form = form_of(encoding);
    encoding->modrm = next;
    if (form == 't')
        form = *next & 0x30 ? 'm' : encoding->opcode & 1 ? 'Z' : 'B';
    if (form == 'm' || form == 'B' || form == 'Z')
        next += x86_operand_size(next[0], next[1]);
    int immediate_size = 0;
    switch (form) {
    case 'b': case 'B': immediate_size = 1; break;
    case 'w': immediate_size = 2; break;
    case 'z': case 'Z': immediate_size = word_size; break;
    case 'v': immediate_size = encoding->rex & REX_W ? 8 : word_size; break;
    case 'o': immediate_size = address_size; break;
    case 'x': case 'p': return 0;
    }
    if (next + immediate_size > code + MAX_SIZE)
        return 0;
    encoding->immediate = read_signed(next, immediate_size);
    return next + immediate_size - code;
}

static enum arch_register named(int low_bits, bool is_extended) {
    if (is_extended)
        return ARCH_OTHER_REGISTER;
    return low_bits == 4 ? ARCH_SP : low_bits == 5 ? ARCH_FP : low_bits == 3 ? ARCH_BASE : ARCH_OTHER_REGISTER;
}

// The register that a register operand names, or that a memory operand of the form base + offset counts from.
static enum arch_register modrm_base(const struct encoding *encoding, int32_t *offset) {
    const uint8_t *next = encoding->modrm;
    int mode = *next >> 6, base = *next++ & 7;
    *offset = 0;
    if (mode != 3 && base == 4) {
        if ((*next >> 3 & 7) != 4 || encoding->rex & REX_X)
            return ARCH_OTHER_REGISTER;
        base = *next++ & 7;
    }
    if (mode == 0 && base == 5)
        return ARCH_OTHER_REGISTER;
    if (mode == 1 || mode == 2)
        *offset = read_signed(next, mode == 1 ? 1 : 4);
    return named(base, encoding->rex & REX_B);
}

static void push(struct arch_instruction *out, enum arch_register source) {
    arch_add_effect(out, OPERATION_STORE, source, ARCH_SP, -8);
    arch_add_effect(out, OPERATION_ADD, ARCH_SP, ARCH_SP, -8);
}

static void pop(struct arch_instruction *out, enum arch_register destination) {
    arch_add_effect(out, OPERATION_LOAD, destination, ARCH_SP, 0);
    if (destination != ARCH_SP)
        arch_add_effect(out, OPERATION_ADD, ARCH_SP, ARCH_SP, 8);
}

// Moves and arithmetic on whole registers.
static void describe_wide(const struct encoding *encoding, struct arch_instruction *out) {
    int extension = *encoding->modrm >> 3 & 7;
    bool is_register = *encoding->modrm >> 6 == 3;
    int32_t offset;
    enum arch_register reg = named(extension, encoding->rex & REX_R), rm = modrm_base(encoding, &offset);
    enum arch_register written_rm = is_register ? rm : ARCH_OTHER_REGISTER;
    switch (encoding->opcode) {
    case 0x89: // mov
        if (is_register)
            arch_add_effect(out, OPERATION_ADD, rm, reg, 0);
        else
            arch_add_effect(out, OPERATION_STORE, reg, rm, offset);
        break;
    case 0x8B: arch_add_effect(out, is_register ? OPERATION_ADD : OPERATION_LOAD, reg, rm, offset); break;
    case 0x8D: arch_add_effect(out, OPERATION_ADD, reg, rm, offset); break; // lea
    case 0x81: case 0x83: {
        enum { ADD = 0, SUB = 5, CMP = 7 };
        uint32_t amount = encoding->immediate;
        if (extension == ADD || extension == SUB)
            arch_add_effect(out, OPERATION_ADD, written_rm, rm, extension == ADD ? amount : -amount);
        else if (extension != CMP)
            arch_add_effect(out, OPERATION_ADD, written_rm, ARCH_OTHER_REGISTER, 0);
        break;
    }
    // add, and, sub and xor of two operands, in both directions.
    case 0x01: case 0x21: case 0x29: case 0x31:
        arch_add_effect(out, OPERATION_ADD, written_rm, ARCH_OTHER_REGISTER, 0);
        break;
    case 0x03: case 0x23: case 0x2B: case 0x33:
        arch_add_effect(out, OPERATION_ADD, reg, ARCH_OTHER_REGISTER, 0);
        break;
    }
}

static void describe_one_byte(const struct encoding *encoding, struct arch_instruction *out) {
    enum { JUMP_THROUGH_GOT = 0x25, CALL = 2, JUMP = 4, PUSH = 6 };
    int extension = *encoding->modrm >> 3 & 7;
    switch (encoding->opcode) {
    case 0x50 ... 0x57: push(out, named(encoding->opcode & 7, encoding->rex & REX_B)); break;
    case 0x58 ... 0x5F: pop(out, named(encoding->opcode & 7, encoding->rex & REX_B)); break;
    case 0x68: case 0x6A: case 0x9C: push(out, ARCH_OTHER_REGISTER); break;
    case 0x8F: case 0x9D: pop(out, ARCH_OTHER_REGISTER); break;
    case 0x70 ... 0x7F: case 0xE0 ... 0xE3: out->flow = FLOW_BRANCH; break;
    case 0xE8: out->flow = FLOW_CALL; break;
    case 0xE9: case 0xEB: out->flow = FLOW_JUMP; break;
    case 0xC2: case 0xC3: out->flow = FLOW_RETURN; break;
    case 0xC9: // leave
        arch_add_effect(out, OPERATION_ADD, ARCH_SP, ARCH_FP, 0);
        pop(out, ARCH_FP);
        break;
    case 0xFF:
        if (extension == PUSH)
            push(out, ARCH_OTHER_REGISTER);
        else if (extension == CALL)
            out->flow = FLOW_CALL;
        else if (extension == JUMP)
            out->flow = *encoding->modrm == JUMP_THROUGH_GOT ? FLOW_RETURN : FLOW_STOP;
        break;
    default:
        if (encoding->rex & REX_W)
            describe_wide(encoding, out);
    }
    if (out->flow == FLOW_RETURN)
        pop(out, ARCH_LR);
}

void arch_decode_instruction(const uint8_t code[ARCH_DECODE_WINDOW], struct arch_instruction *out) {
    struct encoding encoding = {0};
    int size = split(code, &encoding);
    *out = (struct arch_instruction){.size = size ? size : 1, .jump_distance = encoding.immediate};
    if (size == 0 || (code[0] == 0 && code[1] == 0)) // Zeros decode, but are unused memory.
        out->flow = FLOW_STOP;
    else if (encoding.map == MAP_ONE_BYTE)
        describe_one_byte(&encoding, out);
    else if (encoding.map == MAP_0F && encoding.opcode >> 4 == 8)
        out->flow = FLOW_BRANCH;
}
#endif
