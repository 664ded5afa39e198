/* Lets set-up code run natively until it starts a thread or forks, and follows it from there.
 *
 * The first bytes of those functions are overwritten with a call to us. The translator reads the
 * saved ones, so counts are the same with and without hooks.
 */
#include <dlfcn.h>

#include "arch.h"

static struct hook {
    uint8_t *function;
    /* Long enough for an instruction that starts in the last overwritten byte. */
    uint8_t saved[HOOK_LENGTH + 16];
} hooks[2];
static bool installed;

const uint8_t *original_code(uint64_t pc) {
    for (unsigned i = 0; i < LENGTH(hooks); i++) {
        uint64_t offset = pc - (uint64_t)hooks[i].function;
        if (UNLIKELY(offset < HOOK_LENGTH) && hooks[i].function) return hooks[i].saved + offset;
    }
    return (const uint8_t *)pc;
}

bool has_hook(uint64_t start, uint64_t size) {
    for (unsigned i = 0; i < LENGTH(hooks); i++)
        if ((uint64_t)hooks[i].function + HOOK_LENGTH - 1 - start < size + HOOK_LENGTH - 1)
            return true;
    return false;
}

/* The whole mapping changes protection: a split one would look like changed code. */
static void write_hook(struct hook *hook, bool install) {
    uint64_t pc = (uint64_t)hook->function;
    const struct region *region = known_region(pc) ?: read_regions() ? known_region(pc) : NULL;
    if (!region || region->trust != STABLE) return;
    uint64_t size = region->end - region->start;
    if (failed(KERNEL(SYS_mprotect, region->start, size, PROT_READ | PROT_WRITE | PROT_EXEC)))
        return;
    if (install) arch_write_hook(hook->function);
    else memcpy(hook->function, hook->saved, HOOK_LENGTH);
    arch_sync_code(hook->function, hook->function + HOOK_LENGTH);
    KERNEL(SYS_mprotect, region->start, size, PROT_READ | PROT_EXEC);
}

/* They are looked up in libc itself: the address that the linker gives may be a short stub's. */
void find_hooked_functions(void) {
    if (hooks[0].function) return;
    const char *names[] = {"pthread_create", "fork"};
    for (unsigned i = 0; i < LENGTH(hooks); i++) {
        uint8_t *function = dlsym(RTLD_NEXT, names[i]) ?: dlsym(RTLD_DEFAULT, names[i]);
        if (function) memcpy(hooks[i].saved, function, sizeof hooks[i].saved);
        __atomic_store_n(&hooks[i].function, function, __ATOMIC_RELEASE);
    }
}

void set_hooks(bool install) {
    for (unsigned i = 0; install != installed && i < LENGTH(hooks); i++)
        write_hook(&hooks[i], install);
    installed = install;
}
