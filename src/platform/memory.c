#include "platform/memory.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MAP_POPULATE
#define MAP_POPULATE 0
#endif

const char *os_map_file(FileHandle file, size_t size, MappingMode mode)
{
    int protection = PROT_READ | (mode == MAPPING_COPY_ON_WRITE ? PROT_WRITE : 0);
    int flags = mode == MAPPING_PREFAULTED      ? MAP_POPULATE
                : mode == MAPPING_COPY_ON_WRITE ? MAP_NORESERVE
                                                : 0;
    const char *bytes = mmap(NULL, size, protection, MAP_PRIVATE | flags, file, 0);
    return bytes == MAP_FAILED ? NULL : bytes;
}

void os_unmap(const char *bytes, size_t size)
{
    munmap((void *)bytes, size);
}

size_t os_get_page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

void os_copy_pages(const char *start, size_t size)
{
#ifdef MADV_POPULATE_WRITE
    madvise((char *)start, size, MADV_POPULATE_WRITE);
#else
    (void)start, (void)size;
#endif
}

void os_release_pages(const char *start, size_t size)
{
    madvise((char *)start, size, MADV_DONTNEED);
}

void os_request_huge_pages(char *memory, size_t size)
{
    size_t padding = -(uintptr_t)memory % HUGE_PAGE_BYTES;
    if (size < padding + HUGE_PAGE_BYTES)
        return;
#ifdef MADV_HUGEPAGE
    madvise(memory + padding, (size - padding) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
#endif
}

void *os_allocate_aligned(size_t alignment, size_t size)
{
    void *block;
    return posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

void os_free_aligned(void *block)
{
    free(block);
}
