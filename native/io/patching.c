/* Points the loaded libraries at the wrappers, by rewriting the addresses that the dynamic linker
   filled in: GOT slots, and tables of function pointers such as SQLite's. */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"
#include "hooks.h"

#if defined(__x86_64__)
#define JUMP_SLOT R_X86_64_JUMP_SLOT
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define JUMP_SLOT R_AARCH64_JUMP_SLOT
#define FIRST_GLIBC "GLIBC_2.17"
#endif

enum { STDIO_TABLE_SLOTS = 21 };

typedef struct dl_phdr_info library;

struct libraries {
    library *list;
    size_t count;
};

static pthread_mutex_t patching = PTHREAD_MUTEX_INITIALIZER;

/* The loader appends to its list, so these need no second look until one is unloaded. */
static size_t libraries_done;
static unsigned long long unloads_seen;

static const ElfW(Phdr) *segment_at(const library *library, ElfW(Word) type, const void *address)
{
    const ElfW(Phdr) *segment = library->dlpi_phdr;
    for (; segment < library->dlpi_phdr + library->dlpi_phnum; segment++) {
        uintptr_t offset = (uintptr_t)address - library->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == type && (!address || offset < segment->p_memsz))
            return segment;
    }
    return NULL;
}

static bool holds(const library *library, const void *address)
{
    return address && segment_at(library, PT_LOAD, address);
}

/* A slot that cannot be written stays as it is, and its calls show as unattributed. */
static void rewrite(const library *library, function *slot, function wrapper)
{
    const ElfW(Phdr) *segment = segment_at(library, PT_LOAD, slot);
    if (!segment || !(segment->p_flags & PF_W))
        return;
    uintptr_t size = getpagesize(), page = (uintptr_t)slot & -size;
    /* The loader protects only the whole pages of the read-only part. */
    const ElfW(Phdr) *fixed = segment_at(library, PT_GNU_RELRO, slot);
    bool locked = fixed && page + size <= library->dlpi_addr + fixed->p_vaddr + fixed->p_memsz;
    if (locked && mprotect((void *)page, size, PROT_READ | PROT_WRITE) != 0)
        return;
    __atomic_store_n(slot, wrapper, __ATOMIC_RELEASE);
    if (locked)
        mprotect((void *)page, size, PROT_READ);
}

static uintptr_t dynamic_value(const library *library, ElfW(Sxword) tag)
{
    const ElfW(Phdr) *segment = segment_at(library, PT_DYNAMIC, NULL);
    const ElfW(Dyn) *entry = segment ? (void *)(library->dlpi_addr + segment->p_vaddr) : NULL;
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    return 0;
}

/* glibc has made these absolute already; musl has not. */
static const void *dynamic_address(const library *library, ElfW(Sxword) tag)
{
    uintptr_t value = dynamic_value(library, tag);
    return (void *)(value < library->dlpi_addr ? value + library->dlpi_addr : value);
}

/* The interpreter looks up a module's entry point between loading it and running it. */
static void *hook_and_look_up(void *handle, const char *name)
{
    hook_libraries();
    return dlsym(handle, name);
}

static void patch_relocations(const library *library, const ElfW(Rela) *list, size_t first,
                              size_t bytes)
{
    const ElfW(Sym) *symbols = dynamic_address(library, DT_SYMTAB);
    const char *names = dynamic_address(library, DT_STRTAB);
    for (const ElfW(Rela) *entry = list + first; entry < list + bytes / sizeof *list; entry++) {
        const ElfW(Sym) *symbol = symbols + ELF64_R_SYM(entry->r_info);
        if (symbol == symbols || symbol->st_shndx != SHN_UNDEF)
            continue;
        const char *name = names + symbol->st_name;
        function *slot = (function *)(library->dlpi_addr + entry->r_offset);
        bool is_call = ELF64_R_TYPE(entry->r_info) == JUMP_SLOT;
        if (strcmp(name, "dlsym") == 0 && holds(library, dlsym(RTLD_DEFAULT, "Py_Initialize")))
            rewrite(library, slot, (function)(void *)hook_and_look_up);
        for (const struct hook *hook = hooks; hook < hooks + hook_count; hook++) {
            if (name[0] != hook->name[0] || strcmp(name, hook->name) != 0 || !hook->real)
                continue;
            /* A call's slot may not be bound yet. Any other may have been changed on purpose. */
            if (is_call || *slot == hook->real)
                rewrite(library, slot, hook->wrapper);
        }
    }
}

static void patch_stdio(const library *library, function *table)
{
    for (int slot = 0; holds(library, table) && slot < STDIO_TABLE_SLOTS; slot++)
        for (const struct hook *hook = hooks; hook < hooks + hook_count; hook++)
            if (hook->real && table[slot] == hook->real)
                rewrite(library, table + slot, hook->wrapper);
}

static void patch(const library *library)
{
    if (holds(library, hooks))
        return;
    patch_relocations(library, dynamic_address(library, DT_RELA),
                      dynamic_value(library, DT_RELACOUNT), dynamic_value(library, DT_RELASZ));
    patch_relocations(library, dynamic_address(library, DT_JMPREL), 0,
                      dynamic_value(library, DT_PLTRELSZ));
    patch_stdio(library, dlsym(RTLD_DEFAULT, "_IO_file_jumps"));
    patch_stdio(library, dlsym(RTLD_DEFAULT, "_IO_wfile_jumps"));
}

static void find_real_functions(const library *program)
{
    for (struct hook *hook = hooks; hook < hooks + hook_count; hook++) {
        void *real = dlsym(RTLD_DEFAULT, hook->name);
        /* That may be the program's own stub, which would lead back to the wrapper. */
        if (holds(program, real))
            real = dlsym(RTLD_NEXT, hook->name);
#ifdef __GLIBC__
        if (!real)
            real = dlvsym(RTLD_DEFAULT, hook->name, FIRST_GLIBC);
#endif
        hook->real = (function)real;
    }
}

static int note_library(library *found, size_t size, void *context)
{
    (void)size;
    struct libraries *libraries = context;
    if (found->dlpi_subs != unloads_seen) {
        unloads_seen = found->dlpi_subs;
        libraries_done = 0;
    }
    library *longer = realloc(libraries->list, (libraries->count + 1) * sizeof *longer);
    if (!longer)
        return 1;
    libraries->list = longer;
    longer[libraries->count] = *found;
    longer[libraries->count].dlpi_name = strdup(found->dlpi_name);
    libraries->count++;
    return 0;
}

void hook_libraries(void)
{
    pthread_mutex_lock(&patching);
    struct libraries libraries = {0};
    dl_iterate_phdr(note_library, &libraries);
    if (libraries.count && !hooks[0].real)
        find_real_functions(libraries.list);
    for (; libraries_done < libraries.count; libraries_done++) {
        const library *library = libraries.list + libraries_done;
        /* Waits for a thread that is still loading it, and keeps others from unloading it. */
        void *held = dlopen(libraries_done ? library->dlpi_name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (held) {
            patch(library);
            dlclose(held);
        }
    }
    dlerror();
    for (size_t index = 0; index < libraries.count; index++)
        free((char *)libraries.list[index].dlpi_name);
    free(libraries.list);
    pthread_mutex_unlock(&patching);
}

static void after_fork(void)
{
    pthread_mutex_init(&patching, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, after_fork);
}
