/* An allocator for Python whose cost and addresses do not depend on what was allocated before.

   Blocks are cut from one reserved range and reused by size class; nothing is split or merged. An
   epoch starts on untouched addresses with empty free lists, and never reuses an older block. */
#include <Python.h>

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api.h"
#include "zones.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define PREFERRED_ADDRESS ((void *)(128 * GIB)) /* free on every address-space layout */
#define RANGE (64 * GIB)
#define GRANULE 16
#define LINEAR_LIMIT 512 /* one class per granule up to here, then four per doubling */
#define LINEAR_CLASSES (LINEAR_LIMIT / GRANULE)
#define LINEAR_LIMIT_BITS 9
#define LARGEST (256 * MIB)
#define CLASSES 128
#define PAGED MIB /* blocks this large are whole pages, given back to the kernel when freed */
#define LARGEST_PAGE (64 * KIB)
#define EPOCH_STRIDE (256 * MIB)

static PyMemAllocatorEx originals[2];
static char *base, *epoch, *next;
static uintptr_t shift;
static uint8_t *class_at; /* by granule, for the first granule of each block */
static void *free_lists[CLASSES];
static size_t class_sizes[CLASSES];

static char *align_up(char *address, size_t alignment) {
    return (char *)(((uintptr_t)address + alignment - 1) & ~(alignment - 1));
}

static inline unsigned class_of(size_t size) {
    if (size <= LINEAR_LIMIT)
        return size ? (unsigned)(size - 1) / GRANULE : 0;
    unsigned bits = 63 - (unsigned)__builtin_clzl(size - 1);
    return LINEAR_CLASSES + (bits - LINEAR_LIMIT_BITS) * 4 + (((size - 1) >> (bits - 2)) & 3);
}

static size_t size_of_class(unsigned class) {
    if (class < LINEAR_CLASSES)
        return (class + 1) * GRANULE;
    unsigned step = class - LINEAR_CLASSES;
    return (size_t)(5 + step % 4) << (LINEAR_LIMIT_BITS + step / 4 - 2);
}

static inline int is_ours(void *block) { return (uintptr_t)block - (uintptr_t)base < RANGE; }

static inline uint8_t *class_slot(void *block) {
    return &class_at[(size_t)((char *)block - base) / GRANULE];
}

static void *allocate(void *context, size_t size) {
    PyMemAllocatorEx *original = context;
    if (size > LARGEST)
        return original->malloc(original->ctx, size);
    unsigned class = class_of(size);
    char *block = free_lists[class];
    if (block) {
        free_lists[class] = *(void **)block;
        return block;
    }
    block = class_sizes[class] >= PAGED ? align_up(next, LARGEST_PAGE) : next;
    if (!is_ours(block + class_sizes[class]))
        return original->malloc(original->ctx, size);
    next = block + class_sizes[class];
    *class_slot(block) = (uint8_t)class;
    return block;
}

static void release(void *context, void *block) {
    PyMemAllocatorEx *original = context;
    if (!is_ours(block)) {
        if (block)
            original->free(original->ctx, block);
        return;
    }
    unsigned class = *class_slot(block);
    if (class_sizes[class] >= PAGED && madvise(block, class_sizes[class], MADV_DONTNEED))
        return;
    if ((char *)block >= epoch) {
        *(void **)block = free_lists[class];
        free_lists[class] = block;
    }
}

static void *allocate_zeroed(void *context, size_t count, size_t each) {
    PyMemAllocatorEx *original = context;
    size_t size;
    if (__builtin_mul_overflow(count, each, &size) || size > LARGEST)
        return original->calloc(original->ctx, count, each);
    void *block = allocate(context, size);
    /* Pages come zeroed from the kernel, but for the free list's link. */
    return block ? memset(block, 0, size >= PAGED && is_ours(block) ? sizeof(void *) : size) : NULL;
}

static void *resize(void *context, void *block, size_t size) {
    PyMemAllocatorEx *original = context;
    if (!block)
        return allocate(context, size);
    size_t capacity = is_ours(block) ? class_sizes[*class_slot(block)] : zoned_capacity(block);
    if (!capacity)
        return original->realloc(original->ctx, block, size);
    if (size <= capacity && size >= capacity / 2)
        return block;
    void *moved = allocate(context, size);
    if (moved) {
        memcpy(moved, block, size < capacity ? size : capacity);
        release(context, block);
    }
    return moved;
}

static void start_epoch(void) {
    /* Wide strides keep an object's low address bits, and so its hash, the same in every epoch. */
    size_t stride = (size_t)(next - base) < RANGE / 4 ? EPOCH_STRIDE : LARGEST_PAGE;
    epoch = next = align_up(next, stride) + shift;
    memset(free_lists, 0, sizeof free_lists);
}

void steady_install_allocator(uintptr_t offset) {
    if (!ALLOCATOR_IS_REPLACEABLE || base)
        return;
    size_t length = RANGE + RANGE / GRANULE;
    char *range = mmap(PREFERRED_ADDRESS, length, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return;
    madvise(range, length, MADV_NOHUGEPAGE);
    madvise(range, length, MADV_DONTDUMP);
    base = next = range;
    class_at = (uint8_t *)range + RANGE;
    shift = offset * GRANULE;
    for (unsigned class = 0; class <= class_of(LARGEST); class++)
        class_sizes[class] = size_of_class(class);
    start_epoch();
    take_over_allocators((PyMemAllocatorEx){NULL, allocate, allocate_zeroed, resize, release},
                         originals);
}

#ifdef __GLIBC__
#define MALLOC_CACHED_LIMIT 1032 /* the largest size that glibc keeps per thread */
#define MALLOC_SMALLEST 24
#define MALLOC_LEAST_TOP 32
#define MALLOC_MAPPED (32 * MIB)
#define MALLOC_LARGE_HOLE (32 * KIB)

static size_t size_of_top(void) {
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* mallinfo2 needs glibc 2.33 */
    return (unsigned)mallinfo().keepcost;
}

static void take_holes(size_t size, char *top) {
    for (;;) {
        char *volatile block = malloc(size);
        if (!block || block >= top)
            return;
    }
}

/* Leaks every hole in malloc's heap, so that C libraries find it as if it were new. */
static void fill_malloc_holes(void) {
    /* Setting a threshold stops glibc from adapting it to earlier calls. */
    mallopt(M_MMAP_THRESHOLD, MALLOC_MAPPED);
    mallopt(M_TRIM_THRESHOLD, GIB);
    size_t top_size = size_of_top();
    if (!top_size)
        return; /* another malloc is in use */
    char *top = (char *)sbrk(0) - top_size;
    for (size_t size = MALLOC_LARGE_HOLE; size > MALLOC_CACHED_LIMIT; size /= 8)
        take_holes(size, top);
    for (size_t size = MALLOC_CACHED_LIMIT; size >= MALLOC_SMALLEST; size -= GRANULE)
        take_holes(size, top);
    /* Then the heap ends on a page boundary, and grows at the same calls every time. */
    if ((top_size = size_of_top()) >= 2 * MALLOC_LEAST_TOP)
        take_holes(top_size - MALLOC_LEAST_TOP - sizeof(size_t), top);
}
#else
static void fill_malloc_holes(void) {}
#endif

void steady_forget_history(void) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyType_ClearCache();
    fill_malloc_holes();
    if (base)
        start_epoch();
    PyGILState_Release(gil);
}
