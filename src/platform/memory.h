/* The operating system's virtual memory. */
#ifndef NETFOLD_PLATFORM_MEMORY_H
#define NETFOLD_PLATFORM_MEMORY_H

#include "platform/file.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

typedef enum {
    MAPPING_ON_DEMAND,
    MAPPING_PREFAULTED,    /* All pages are read at once. */
    MAPPING_COPY_ON_WRITE, /* For os_copy_pages(). */
} MappingMode;

/* Maps the first `size` bytes of `file`, which may be closed afterwards. `size` must not be 0.
 * Returns NULL and sets errno on failure. */
const char *os_map_file(FileHandle file, size_t size, MappingMode mode);
void os_unmap(const char *bytes, size_t size);

size_t os_get_page_size(void);

/* Gives a copy-on-write mapping private copies of exactly these pages. A read fault would also make
 * the neighbouring pages resident. `start` must be aligned to a page. */
void os_copy_pages(const char *start, size_t size);

/* Removes pages of a mapped file from resident memory. They stay readable. `start` must be aligned
 * to a page. */
void os_release_pages(const char *start, size_t size);

/* Asks for huge pages within this memory, which makes the first access to it much cheaper. */
void os_request_huge_pages(char *memory, size_t size);

/* Returns NULL when out of memory. Release the block with os_free_aligned(). */
void *os_allocate_aligned(size_t alignment, size_t size);
void os_free_aligned(void *block);

#endif
