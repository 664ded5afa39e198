/* The compiler may call these anywhere, and libc's would overwrite the guest's vector registers. */
#include <stddef.h>

#define LOCAL __attribute__((visibility("hidden"), used))

LOCAL void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = ((const char *)from)[i];
    return to;
}

LOCAL void *memset(void *to, int byte, size_t size) {
    for (size_t i = 0; i < size; i++) ((volatile char *)to)[i] = byte;
    return to;
}
