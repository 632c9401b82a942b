#include "unwind/infer.h"

enum { MAX_INSTRUCTIONS = 20000, MAX_STORES = 32, MAX_ALTERNATIVES = 32, SEEN_SLOTS = 256 };
enum { BLOCK_SIZE = 512, MAX_LANDMARKS = 64 };

// Stands for a word that was loaded into the sp, as code does that realigned its stack.
#define PIVOT ARCH_REGISTER_COUNT

static const struct unwind_value unknown = {.base = ARCH_OTHER_REGISTER};

// One way through the code. Values are in terms of the registers at its start.
struct path {
    uint64_t address;
    struct unwind_value registers[ARCH_REGISTER_COUNT], pivot, sp_at_first_call;
    int store_count;
    unsigned changed; // A bit for each register that it has written.
};

struct landmark {
    uint64_t address;
    unsigned changed;
};

struct store {
    struct unwind_value place, value;
};

// A depth-first search. The paths share `stores`, of which each has made the first few.
struct search {
    struct path alternatives[MAX_ALTERNATIVES]; // A ring: the oldest is given up first.
    unsigned alternatives_end, alternative_count;
    struct store stores[MAX_STORES];
    uint32_t seen_jumps[SEEN_SLOTS];
    struct landmark landmarks[MAX_LANDMARKS];
    unsigned landmark_count;
};

static struct unwind_value value_of(const struct path *path, enum arch_register name, int32_t amount) {
    if (name == ARCH_OTHER_REGISTER)
        return unknown;
    struct unwind_value value = path->registers[name];
    *(value.is_loaded ? &value.addend : &value.offset) += amount;
    return value;
}

static bool is_plain(struct unwind_value value) { return value.base != ARCH_OTHER_REGISTER && !value.is_loaded; }

static struct store *find_store(struct search *search, const struct path *path, struct unwind_value place) {
    for (int index = path->store_count - 1; index >= 0; index--) {
        struct store *store = &search->stores[index];
        if (store->place.base == place.base && store->place.offset == place.offset)
            return store;
    }
    return NULL;
}

static struct unwind_value load(struct search *search, const struct path *path, struct unwind_value place) {
    if (!is_plain(place))
        return unknown;
    const struct store *store = find_store(search, path, place);
    place.is_loaded = true;
    return store ? store->value : place;
}

static void apply(struct search *search, struct path *path, struct arch_effect effect) {
    struct unwind_value operand = value_of(path, effect.other, effect.amount);
    if (effect.operation == OPERATION_STORE) {
        // Spills of other registers are too many to keep, and are not restored into ours. A push may be.
        bool matters = effect.subject != ARCH_OTHER_REGISTER || (effect.other == ARCH_SP && effect.amount < 0);
        if (matters && is_plain(operand) && path->store_count < MAX_STORES)
            search->stores[path->store_count++] = (struct store){operand, value_of(path, effect.subject, 0)};
        return;
    }
    struct unwind_value result = effect.operation == OPERATION_LOAD ? load(search, path, operand) : operand;
    if (effect.subject == ARCH_SP && result.is_loaded) {
        bool is_first = path->pivot.base == ARCH_OTHER_REGISTER;
        path->pivot = is_first ? result : path->pivot;
        result = is_first ? (struct unwind_value){.base = PIVOT} : unknown;
    }
    path->registers[effect.subject] = result;
    path->changed |= 1 << effect.subject;
}

static void describe_saved(struct unwind_rule *rule, int index, enum arch_register name, const struct path *path) {
    struct unwind_value value = path->registers[name], sp = path->registers[ARCH_SP];
    if (!value.is_loaded || value.addend != 0) {
        bool is_unchanged = is_plain(value) && value.base == name && value.offset == 0;
        unwind_rule_set_saved(rule, index, is_unchanged ? PLACE_UNCHANGED : PLACE_UNKNOWN, 0);
    } else if (value.base == sp.base) {
        unwind_rule_set_saved(rule, index, PLACE_AT_CFA, value.offset - sp.offset);
    } else {
        unwind_rule_set_saved(rule, index, value.base < ARCH_LR ? value.base : PLACE_UNKNOWN, value.offset);
    }
}

// The sp is aligned alike at all calls and after the return, unless the path has run past a call that never
// returns, and on into the next function.
static bool is_in_its_function(const struct path *path) {
    struct unwind_value sp = path->registers[ARCH_SP], first = path->sp_at_first_call;
    return sp.base != first.base || (sp.offset - first.offset) % ARCH_STACK_ALIGNMENT == 0;
}

static bool describe_return(const struct path *path, struct unwind_rule *rule) {
    struct unwind_value cfa = path->registers[ARCH_SP];
    if (cfa.base == PIVOT) {
        uint64_t popped = cfa.offset;
        cfa = path->pivot;
        cfa.addend += popped;
    }
    *rule = (struct unwind_rule){.kind = RULE_INFERRED};
    describe_saved(rule, SAVED_RETURN, ARCH_LR, path);
    describe_saved(rule, SAVED_FP, ARCH_FP, path);
    describe_saved(rule, SAVED_BASE, ARCH_BASE, path);
    return unwind_rule_set_cfa(rule, cfa) && rule->saved_places[SAVED_RETURN] != PLACE_UNKNOWN;
}

// A collision forgets an older jump, which only costs some of the instruction budget.
static bool is_new_jump(struct search *search, uint32_t address) {
    uint32_t *slot = &search->seen_jumps[address * 0x9E3779B1u / (UINT32_MAX / SEEN_SLOTS + 1)];
    bool is_new = *slot != address;
    *slot = address;
    return is_new;
}

static void jump(struct search *search, struct path *path, const struct arch_instruction *instruction) {
    uint64_t next = path->address, destination = next + instruction->jump_distance;
    if (instruction->flow == FLOW_JUMP) {
        path->address = destination;
        return;
    }
    // The later of the two leaves a loop or skips a block, so it tends to be nearer the return.
    struct path *alternative = &search->alternatives[search->alternatives_end++ % MAX_ALTERNATIVES];
    search->alternative_count += search->alternative_count < MAX_ALTERNATIVES;
    *alternative = *path;
    alternative->address = destination < next ? destination : next;
    path->address = destination < next ? next : destination;
}

// Whether a rule holds at both ends of a path that changed these registers, one bit each, and stored nothing.
static bool holds_across(const struct unwind_rule *rule, unsigned changed) {
    unsigned used = 1 << ARCH_SP | 1 << rule->cfa_register;
    for (int index = 0; index < SAVED_COUNT; index++) {
        uint8_t place = rule->saved_places[index];
        if (place == PLACE_UNCHANGED)
            used |= 1 << (index == SAVED_RETURN ? ARCH_LR : index);
        else if (place < PLACE_AT_CFA)
            used |= 1 << place;
    }
    return !(used & changed);
}

// The first instruction that a path meets in each block of code is a landmark.
static bool reach_landmark(struct search *search, const struct path *path, const struct unwind_memo *memo,
                           struct unwind_rule *rule) {
    if (path->changed & 1 << ARCH_SP || path->store_count)
        return false;
    if (memo->recall(memo->context, path->address, rule) && holds_across(rule, path->changed))
        return true;
    if (search->landmark_count < MAX_LANDMARKS)
        search->landmarks[search->landmark_count++] = (struct landmark){path->address, path->changed};
    return false;
}

static bool find_return(struct search *search, struct path path, struct unwind_code *code,
                        const struct unwind_memo *memo, struct unwind_rule *rule) {
    uint64_t block = path.address / BLOCK_SIZE;
    for (int count = 0; count < MAX_INSTRUCTIONS; count++) {
        if (path.address / BLOCK_SIZE != block && memo && reach_landmark(search, &path, memo, rule))
            return true;
        block = path.address / BLOCK_SIZE;
        struct arch_instruction instruction;
        unwind_code_decode(code, path.address, &instruction);
        path.address += instruction.size;
        for (int index = 0; index < instruction.effect_count; index++)
            apply(search, &path, instruction.effects[index]);
        if (instruction.flow == FLOW_CALL && !is_plain(path.sp_at_first_call)) {
            path.sp_at_first_call = path.registers[ARCH_SP];
            path.changed |= 1 << ARCH_SP; // What follows may be another function.
        }
        if (instruction.flow == FLOW_NEXT || (instruction.flow == FLOW_CALL && is_in_its_function(&path)))
            continue;
        if (instruction.flow == FLOW_RETURN && is_in_its_function(&path) && describe_return(&path, rule))
            return true;
        if ((instruction.flow == FLOW_JUMP || instruction.flow == FLOW_BRANCH) && is_new_jump(search, path.address))
            jump(search, &path, &instruction);
        else if (search->alternative_count-- > 0)
            path = search->alternatives[--search->alternatives_end % MAX_ALTERNATIVES];
        else
            break;
    }
    return false;
}

struct unwind_rule unwind_infer_rule(struct unwind_code *code, uint64_t address, const struct unwind_memo *memo) {
    struct search search; // Large, and mostly written before it is read.
    search.alternatives_end = search.alternative_count = search.landmark_count = 0;
    memset(search.seen_jumps, 0, sizeof search.seen_jumps);
    struct path path = {.address = address, .pivot = unknown, .sp_at_first_call = unknown};
    for (enum arch_register name = 0; name < ARCH_REGISTER_COUNT; name++)
        path.registers[name].base = name;

    struct unwind_rule rule;
    if (!find_return(&search, path, code, memo, &rule))
        return (struct unwind_rule){.kind = RULE_NONE};
    for (unsigned index = 0; index < search.landmark_count; index++)
        if (holds_across(&rule, search.landmarks[index].changed))
            memo->keep(memo->context, search.landmarks[index].address, rule);
    return rule;
}

// Compilers make a frame in the function's first block. Later blocks only push a call's arguments.
bool unwind_infer_stack_growth(struct unwind_code *code, uint64_t start, uint64_t address, uint64_t end,
                               uint64_t *growth) {
    enum { MAX_ARGUMENT_PADDING = 8 };
    uint64_t frame = 0, arguments = 0;
    bool is_in_prologue = true, is_reached = false;
    struct arch_instruction instruction;
    for (uint64_t next = start, count = 0; next < end; next += instruction.size, count++) {
        if (count == MAX_INSTRUCTIONS)
            return false;
        unwind_code_decode(code, next, &instruction);
        if (address - next < instruction.size) {
            *growth = frame + arguments;
            is_reached = true;
        }
        for (int index = 0; index < instruction.effect_count; index++) {
            struct arch_effect effect = instruction.effects[index];
            if (effect.subject != ARCH_SP || effect.operation != OPERATION_ADD || effect.other == ARCH_FP)
                continue;
            if (effect.other != ARCH_SP || (!is_in_prologue && effect.amount < -MAX_ARGUMENT_PADDING))
                return false;
            *(is_in_prologue ? &frame : &arguments) -= effect.amount;
        }
        if (instruction.flow != FLOW_NEXT) {
            is_in_prologue = false;
            arguments = 0;
        }
    }
    return is_reached;
}
