/* Which memory holds code, how far it can be trusted not to change, and what to do when it does. */
#include <elf.h>
#include <link.h>
#include <unistd.h>

#include "emulator.h"

enum { MAX_REGIONS = 4096, SMALLEST_PAGE = 4096 };

/* The executable lines of /proc/self/maps, as last read, and as read before that. */
static struct table {
    int count;
    struct region regions[MAX_REGIONS];
} tables[2], *known = tables;

/* User-mode QEMU 7 lists most code as only readable, our own included. */
static bool hides_code;

static const struct region *search(const struct region *regions, int count, uint64_t pc) {
    for (int i = 0; i < count; i++)
        if (regions[i].start <= pc && pc < regions[i].end) return &regions[i];
    return NULL;
}

const struct region *known_region(uint64_t pc) { return search(known->regions, known->count, pc); }

static bool covers(const struct region *now, const struct region *before) {
    return now && now->end >= before->end && now->trust == before->trust &&
           now->inode == before->inode &&
           (!now->inode || now->start - now->offset == before->start - before->offset);
}

static bool starts_with(const char *text, const char *prefix) {
    while (*prefix && *text == *prefix) text++, prefix++;
    return !*prefix;
}

/* The kernel aborts a restartable sequence by its address, which a translation does not have. */
static bool has_rseq_section(const char *path) {
    static Elf64_Ehdr header;
    static Elf64_Shdr table;
    static char names[4096];
    long file = open_to_read(path), size = 0;
    if (failed(file)) return false;
    if (KERNEL(SYS_pread64, file, &header, sizeof header) == sizeof header &&
        starts_with((char *)header.e_ident, ELFMAG) &&
        KERNEL(SYS_pread64, file, &table, sizeof table,
               header.e_shoff + header.e_shstrndx * sizeof table) == sizeof table) {
        size = table.sh_size < sizeof names ? table.sh_size : sizeof names - 1;
        size = KERNEL(SYS_pread64, file, names, size, table.sh_offset);
    }
    KERNEL(SYS_close, file);
    for (long i = 0; i < size; i++)
        if (starts_with(names + i, "__rseq_cs")) return true;
    return false;
}

/* Reads a number and steps over the separator after it. */
static uint64_t take_number(const char **text, int base) {
    uint64_t value = 0;
    for (char c; (c = *(*text)++) >= '0' && c != ':';)
        value = value * base + (c <= '9' ? c - '0' : c - 'a' + 10);
    return value;
}

/* "start-end rwxp offset major:minor inode path" */
static void add_line(struct table *table, const char *line) {
    struct region region = {0};
    region.start = take_number(&line, 16);
    region.end = take_number(&line, 16);
    const char *access = line;
    if (access[0] != 'r' || (access[2] != 'x' && !hides_code) || table->count == MAX_REGIONS)
        return;
    line += sizeof "rwxp";
    region.offset = take_number(&line, 16);
    take_number(&line, 16);
    take_number(&line, 16);
    region.inode = take_number(&line, 10);
    while (*line == ' ') line++;
    region.is_kernel = starts_with(line, "[vdso]");
    /* Writes to a memory file show through a private mapping of it. */
    if (access[1] == 'w' || access[3] == 's' || starts_with(line, "/memfd:"))
        region.trust = CHANGING;
    else region.trust = region.inode || region.is_kernel ? STABLE : SEALED;
    const struct region *before = known_region(region.start);
    if (covers(before, &region)) region.uses_rseq = before->uses_rseq;
    else region.uses_rseq = region.trust == STABLE && region.inode && has_rseq_section(line);
    table->regions[table->count++] = region;
}

static bool read_table(struct table *table) {
    static char chunk[4096], line[4096 + 256];
    long file = open_to_read("/proc/self/maps"), size;
    if (failed(file)) return false;
    size_t length = 0;
    table->count = 0;
    while ((size = KERNEL(SYS_read, file, chunk, sizeof chunk)) > 0) {
        for (long i = 0; i < size; i++) {
            if (chunk[i] == '\n') {
                line[length] = line[length + 1] = 0;
                add_line(table, line);
                length = 0;
            } else if (length < sizeof line - 2) {
                line[length++] = chunk[i];
            }
        }
    }
    KERNEL(SYS_close, file);
    return size == 0;
}

bool read_regions(void) {
    struct table *fresh = known == tables ? tables + 1 : tables;
    if (!read_table(fresh)) return false;
    if (!hides_code && !search(fresh->regions, fresh->count, (uint64_t)read_regions)) {
        hides_code = true;
        return read_regions();
    }
    known = fresh;
    for (struct context *context = process.contexts; context; context = context->next)
        for (uint32_t i = 0; i < context->region_count; i++)
            if (!covers(known_region(context->regions[i].start), &context->regions[i]))
                make_stale(context);
    return true;
}

/* NULL if `pc` is not in readable, executable memory. The context must have room for a region. */
const struct region *find_region(struct context *context, uint64_t pc) {
    const struct region *region = search(context->regions, context->region_count, pc);
    if (region) return region;
    /* With no file descriptor to spare, assume the least. */
    uint64_t page = pc & -(uint64_t)SMALLEST_PAGE;
    struct region guess = {.start = page, .end = page + 2 * SMALLEST_PAGE, .trust = CHANGING};
    uint64_t mask = lock();
    region = known_region(pc) ?: read_regions() ? known_region(pc) : page ? &guess : NULL;
    if (region) {
        context->regions[context->region_count] = *region;
        region = &context->regions[context->region_count++];
    }
    unlock(mask);
    return region;
}

static void forget(uint64_t start, uint64_t end, enum trust least) {
#define AFFECTED(region) ((region).start < end && start < (region).end && (region).trust >= least)
    for (int i = known->count - 1; i >= 0; i--)
        if (AFFECTED(known->regions[i])) known->regions[i] = known->regions[--known->count];
    for (struct context *context = process.contexts; context; context = context->next)
        for (uint32_t i = 0; i < context->region_count; i++)
            if (AFFECTED(context->regions[i])) make_stale(context);
#undef AFFECTED
}

void forget_code(uint64_t start, uint64_t size) {
    uint64_t mask = lock();
    forget(start, start + size, STABLE);
    unlock(mask);
}

/* A page of a file that has been written to is no longer the file's. */
static bool is_patched(long pagemap, const struct region *region) {
    static uint64_t pages[512];
    const uint64_t present = 1ULL << 63, swapped = 1ULL << 62, of_file = 1ULL << 61;
    uint64_t size = getpagesize();
    for (uint64_t page = region->start / size, end = region->end / size; page < end;) {
        uint64_t wanted = end - page < LENGTH(pages) ? end - page : LENGTH(pages);
        long got =
            KERNEL(SYS_pread64, pagemap, pages, wanted * sizeof *pages, page * sizeof *pages);
        if (got < (long)sizeof *pages) return false;
        for (uint64_t i = 0; i < got / sizeof *pages; i++, page++)
            if (pages[i] & (present | swapped) && !(pages[i] & of_file) &&
                !has_hook(page * size, size))
                return true;
    }
    return false;
}

void forget_patched_code(void) {
    long pagemap = open_to_read("/proc/self/pagemap");
    if (failed(pagemap)) return;
    for (struct context *context = process.contexts; context; context = context->next)
        for (uint32_t i = 0; i < context->region_count && !context->stale; i++)
            if (context->regions[i].inode && is_patched(pagemap, &context->regions[i]))
                make_stale(context);
    KERNEL(SYS_close, pagemap);
}

static int get_unloads(struct dl_phdr_info *info, size_t size, void *unloads) {
    (void)size;
    *(uint64_t *)unloads = info->dlpi_subs;
    return 1;
}

/* For a native thread, which may have unloaded libraries or generated code. It calls libc. */
void forget_unwatched_changes(void) {
    static uint64_t known_unloads;
    uint64_t unloads = 0;
    dl_iterate_phdr(get_unloads, &unloads);
    uint64_t mask = lock();
    forget(0, UINT64_MAX, unloads == known_unloads ? SEALED : STABLE);
    known_unloads = unloads;
    unlock(mask);
}
