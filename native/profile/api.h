/* Instructions by Python function, and by native symbol. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Ways in which the interpreter reaches a function, each with a cost of its own to take off.
   Route 0 is every way that has not been learned. */
enum { ROUTE_COUNT = 8 };

struct counts {
    uint64_t calls, own;
    uint64_t calls_made[ROUTE_COUNT];
};

/* One function under one chain of callers. Callers have lower indexes. */
struct node {
    struct node *caller;
    uintptr_t code;
    int index;
    struct counts counts;
};

/* Start or stop following calls. Frames that are running already are not seen. */
void profile_follow(int following);

/* Count with `uint64_t reader(void *context)`; with 0, stop counting. */
void profile_count(uintptr_t reader, uintptr_t context);
void profile_reset(void);

/* Give this number to the route of the latest counted call that came by an unknown one. */
void profile_learn_route(int route);
void profile_forget_routes(void);

/* The first node at or after `index` that has counts, or NULL. Node 0 has no code: it stands for
   the frames that were not seen. */
struct node *profile_next(int index);

/* Append a node's code object to a Python list. */
void profile_append_code(uintptr_t code, uintptr_t list);

struct block {
    uint64_t address, instructions;
};

struct symbol {
    char library[128], name[256];
    uint64_t instructions;
};

/* Add up `blocks` (which it overwrites) by symbol. Returns an array to pass to `free_symbols`, or
   NULL. A name is empty where the library has none for the address. */
struct symbol *add_up_by_symbol(struct block *blocks, size_t count, size_t *found);
void free_symbols(struct symbol *symbols);
