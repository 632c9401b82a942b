// The compiler expects these of any program. libc's may be a sanitizer's, and unfit for a signal handler.
// The accesses are volatile, or the compiler would turn each loop into a call of its own function.
#include <stddef.h>

__asm__(".hidden memcpy\n.hidden memset\n.hidden strlen");

void *memcpy(void *restrict to, const void *restrict from, size_t size) {
    for (size_t index = 0; index < size; index++)
        ((volatile char *)to)[index] = ((const char *)from)[index];
    return to;
}

void *memset(void *to, int value, size_t size) {
    for (size_t index = 0; index < size; index++)
        ((volatile char *)to)[index] = (char)value;
    return to;
}

size_t strlen(const char *text) {
    size_t size = 0;
    while (((const volatile char *)text)[size])
        size++;
    return size;
}
