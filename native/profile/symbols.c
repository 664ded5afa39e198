/* Finds the symbols of executed code. This is in C because every test's fork does it afresh, and
   the interpreter alone has tens of thousands of symbols. */
#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api.h"

struct search {
    struct block *blocks;
    size_t count;
    struct symbol *next;
};

static int by_address(const void *left, const void *right)
{
    const struct block *a = left, *b = right;
    return (a->address > b->address) - (a->address < b->address);
}

static struct block *first_from(const struct search *search, uint64_t address)
{
    size_t low = 0, high = search->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (search->blocks[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    return search->blocks + low;
}

/* Each block is taken once, so of two names for one address the first gets it. */
static void take(struct search *search, uint64_t start, uint64_t size, const char *library,
                 const char *name, size_t longest_name)
{
    uint64_t instructions = 0;
    struct block *block = first_from(search, start), *end = search->blocks + search->count;
    for (; block < end && block->address - start < size; block++) {
        instructions += block->instructions;
        block->instructions = 0;
    }
    if (!instructions)
        return;
    struct symbol *symbol = search->next++;
    size_t length = longest_name < sizeof symbol->name ? longest_name : sizeof symbol->name - 1;
    snprintf(symbol->library, sizeof symbol->library, "%s", library);
    snprintf(symbol->name, sizeof symbol->name, "%.*s", (int)length, name);
    symbol->instructions = instructions;
}

static bool fits(uint64_t offset, uint64_t length, size_t size)
{
    return offset <= size && length <= size - offset;
}

/* The loader never looks at sections, so a library that runs may still have damaged ones. */
static void take_functions(struct search *search, const char *file, size_t size, uint64_t base,
                           const char *library)
{
    const ElfW(Ehdr) *header = (const void *)file;
    if (size < sizeof *header || !fits(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size))
        return;
    const ElfW(Shdr) *sections = (const void *)(file + header->e_shoff);
    for (const ElfW(Shdr) *table = sections; table < sections + header->e_shnum; table++) {
        if ((table->sh_type != SHT_SYMTAB && table->sh_type != SHT_DYNSYM)
            || table->sh_link >= header->e_shnum)
            continue;
        const ElfW(Shdr) *names = sections + table->sh_link;
        if (!fits(table->sh_offset, table->sh_size, size)
            || !fits(names->sh_offset, names->sh_size, size))
            continue;
        const ElfW(Sym) *symbol = (const void *)(file + table->sh_offset);
        for (size_t left = table->sh_size / sizeof *symbol; left; left--, symbol++)
            if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx != SHN_UNDEF
                && symbol->st_name < names->sh_size)
                take(search, base + symbol->st_value, symbol->st_size, library,
                     file + names->sh_offset + symbol->st_name, names->sh_size - symbol->st_name);
    }
}

static void read_symbols(struct search *search, const char *path, uint64_t base,
                         const char *library)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    struct stat status;
    void *file = MAP_FAILED;
    if (fstat(fd, &status) == 0)
        file = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (file != MAP_FAILED) {
        take_functions(search, file, status.st_size, base, library);
        munmap(file, status.st_size);
    }
}

static int search_library(struct dl_phdr_info *found, size_t size, void *context)
{
    (void)size;
    struct search *search = context;
    const char *path = found->dlpi_name[0] ? found->dlpi_name : "/proc/self/exe";
    const char *library = found->dlpi_name[0] ? basename(found->dlpi_name) : "python";
    const ElfW(Phdr) *segment = found->dlpi_phdr;
    for (; segment < found->dlpi_phdr + found->dlpi_phnum; segment++) {
        uint64_t start = found->dlpi_addr + segment->p_vaddr;
        if (segment->p_type != PT_LOAD
            || first_from(search, start) == first_from(search, start + segment->p_memsz))
            continue;
        read_symbols(search, path, found->dlpi_addr, library);
        take(search, start, segment->p_memsz, library, "", 0);
    }
    return 0;
}

struct symbol *add_up_by_symbol(struct block *blocks, size_t count, size_t *found)
{
    struct symbol *symbols = malloc(count * sizeof *symbols);
    struct search search = {blocks, count, symbols};
    if (symbols) {
        qsort(blocks, count, sizeof *blocks, by_address);
        dl_iterate_phdr(search_library, &search);
        take(&search, 0, UINT64_MAX, "", "", 0);
    }
    *found = search.next - symbols;
    return symbols;
}

void free_symbols(struct symbol *symbols)
{
    free(symbols);
}
