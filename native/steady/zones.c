/* Addresses for a module's objects that depend on that module alone.

   A zone cuts blocks from chunks whose places in one reserved range follow from its key, and reuses
   only its own blocks. With no zone entered, requests go to Python's allocator. */
#include "zones.h"

#include <string.h>
#include <sys/mman.h>

#include "api.h"

#define PREFERRED_ADDRESS ((void *)((size_t)120 << 30))
#define CHUNK ((size_t)16 << 10)
#define CHUNKS ((size_t)1 << 15)
#define MOST_CHUNKS (CHUNKS / 4 * 3) /* keeps the search for a free one short */
#define GRANULE 16
#define LARGEST 4088
#define CLASSES ((LARGEST + sizeof(struct header)) / GRANULE + 1)
#define GAP_ODDS 8

struct header {
    uint32_t zone, granules;
};

struct zone {
    struct zone *outer;
    uint32_t number; /* 0 passes every request on */
    uint64_t places, gaps;
    char *next, *end;
    void *free_lists[CLASSES];
};

static PyMemAllocatorEx originals[2];
static char *base;
static uint8_t taken[CHUNKS];
static size_t chunks_taken;
static struct zone outside, *current = &outside;

/* SplitMix64. */
static uint64_t draw(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline int is_ours(void *block) {
    return base && (uintptr_t)block - (uintptr_t)base < CHUNKS * CHUNK;
}

static inline struct header *header_of(void *block) { return (struct header *)block - 1; }

size_t zoned_capacity(void *block) {
    return is_ours(block) ? header_of(block)->granules * GRANULE - sizeof(struct header) : 0;
}

static int take_chunk(struct zone *zone) {
    if (chunks_taken == MOST_CHUNKS)
        return 0;
    /* A clash with another zone moves this chunk, and none of the later ones. */
    uint64_t attempts = draw(&zone->places);
    size_t place;
    while (taken[place = draw(&attempts) % CHUNKS])
        ;
    taken[place] = 1;
    chunks_taken++;
    /* Or the first objects of every module would share their low bits, and so their hash slots. */
    size_t start = zone->end ? 0 : draw(&attempts) % (CHUNK / 2 / GRANULE);
    zone->next = base + place * CHUNK + (start + 1) * GRANULE;
    zone->end = base + (place + 1) * CHUNK;
    return 1;
}

static void *allocate(void *context, size_t size) {
    PyMemAllocatorEx *original = context;
    struct zone *zone = current;
    if (!zone->number || size > LARGEST)
        return original->malloc(original->ctx, size);
    size_t granules = (size + sizeof(struct header) + GRANULE - 1) / GRANULE;
    char *block = zone->free_lists[granules];
    if (block) {
        zone->free_lists[granules] = *(void **)block;
        return block;
    }
    size_t gap = zone->gaps && !(draw(&zone->gaps) % GAP_ODDS) ? draw(&zone->gaps) % GAP_ODDS : 0;
    if ((size_t)(zone->end - zone->next) < (granules + gap) * GRANULE && !take_chunk(zone))
        return original->malloc(original->ctx, size);
    block = zone->next + gap * GRANULE;
    zone->next = block + granules * GRANULE;
    *header_of(block) = (struct header){zone->number, (uint32_t)granules};
    return block;
}

static void release(void *context, void *block) {
    PyMemAllocatorEx *original = context;
    if (!is_ours(block)) {
        original->free(original->ctx, block);
    } else if (current->number && header_of(block)->zone == current->number) {
        void **list = &current->free_lists[header_of(block)->granules];
        *(void **)block = *list;
        *list = block;
    }
}

static void *allocate_zeroed(void *context, size_t count, size_t each) {
    PyMemAllocatorEx *original = context;
    size_t size;
    if (!current->number || __builtin_mul_overflow(count, each, &size) || size > LARGEST)
        return original->calloc(original->ctx, count, each);
    void *block = allocate(context, size);
    return block ? memset(block, 0, size) : NULL;
}

static void *resize(void *context, void *block, size_t size) {
    PyMemAllocatorEx *original = context;
    if (!block)
        return allocate(context, size);
    size_t capacity = zoned_capacity(block);
    if (!capacity)
        return original->realloc(original->ctx, block, size);
    if (size <= capacity)
        return block;
    int own = header_of(block)->zone == current->number;
    void *moved = own ? allocate(context, size) : original->malloc(original->ctx, size);
    if (moved) {
        memcpy(moved, block, capacity);
        release(context, block);
    }
    return moved;
}

void take_over_allocators(PyMemAllocatorEx ours, PyMemAllocatorEx replaced[2]) {
    const PyMemAllocatorDomain domains[] = {PYMEM_DOMAIN_OBJ, PYMEM_DOMAIN_MEM};
    PyGILState_STATE gil = PyGILState_Ensure();
    for (int i = 0; i < 2; i++) {
        ours.ctx = &replaced[i];
        PyMem_GetAllocator(domains[i], &replaced[i]);
        PyMem_SetAllocator(domains[i], &ours);
    }
    PyGILState_Release(gil);
}

int steady_install_zones(void) {
    if (!ALLOCATOR_IS_REPLACEABLE || base)
        return base != NULL;
    char *range = mmap(PREFERRED_ADDRESS, CHUNKS * CHUNK, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return 0;
    madvise(range, CHUNKS * CHUNK, MADV_NOHUGEPAGE);
    base = range;
    take_over_allocators((PyMemAllocatorEx){NULL, allocate, allocate_zeroed, resize, release},
                         originals);
    return 1;
}

int steady_enter_zone(int64_t key, unsigned layout) {
    static uint32_t zones;
    struct zone *zone = calloc(1, sizeof *zone);
    if (!zone)
        return 0;
    uint64_t salt = layout;
    zone->places = (uint64_t)key ^ draw(&salt);
    zone->gaps = layout ? (uint64_t)key ^ draw(&salt) : 0;
    PyGILState_STATE gil = PyGILState_Ensure();
    zone->number = key ? ++zones : 0;
    zone->outer = current;
    current = zone;
    PyGILState_Release(gil);
    return 1;
}

void steady_leave_zone(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    struct zone *zone = current;
    current = zone->outer;
    PyGILState_Release(gil);
    free(zone);
}
