/* Most of a small test's cost is the copying of pages that pytest writes to in every fork. The
   first fork notes them, and later ones copy them while they are still waiting for their turn. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"
#include "pages.h"

#define POPULATE_WRITE 23 /* Linux 5.14; an older kernel refuses it, and copies on demand */
#define OWN_PAGE ((uint64_t)1 << 56)
#define MOST_PAGES 2048
#define LARGEST_MAPPING ((uintptr_t)1 << 30)
#define ENTRIES_AT_ONCE 512

static struct notes {
    int taken, complete;
    size_t pages, length;
    struct {
        uintptr_t start, end;
    } runs[MOST_PAGES];
} *notes;

void steady_learn_written_pages(void) {
    void *shared = mmap(NULL, sizeof *notes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    notes = shared == MAP_FAILED ? NULL : shared;
}

static void note_page(uintptr_t address, uintptr_t page) {
    if (notes->pages == MOST_PAGES)
        return;
    notes->pages++;
    if (!notes->length || notes->runs[notes->length - 1].end != address)
        notes->runs[notes->length++].start = address;
    notes->runs[notes->length - 1].end = address + page;
}

static void note_mapping(int pagemap, uintptr_t start, uintptr_t end) {
    uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    uint64_t entries[ENTRIES_AT_ONCE];
    while (start < end) {
        ssize_t got = pread(pagemap, entries, sizeof entries, (off_t)(start / page * sizeof *entries));
        if (got <= 0)
            return;
        for (size_t i = 0; i < (size_t)got / sizeof *entries && start < end; i++, start += page)
            if (entries[i] & OWN_PAGE)
                note_page(start, page);
    }
}

void steady_note_written_pages(void) {
    if (!notes || notes->taken)
        return;
    notes->taken = 1;
    int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    FILE *maps = fopen("/proc/self/maps", "re");
    unsigned long start, end;
    char access[5];
    while (maps && fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, access) == 3)
        if (access[1] == 'w' && access[3] == 'p' && end - start <= LARGEST_MAPPING)
            note_mapping(pagemap, start, end);
    if (maps)
        fclose(maps);
    close(pagemap);
    __atomic_store_n(&notes->complete, 1, __ATOMIC_RELEASE);
}

void copy_written_pages(void) {
    if (!notes || !__atomic_load_n(&notes->complete, __ATOMIC_ACQUIRE))
        return;
    for (size_t i = 0; i < notes->length; i++)
        madvise((void *)notes->runs[i].start, notes->runs[i].end - notes->runs[i].start, POPULATE_WRITE);
}
