/* CRC-32C, with the processor's instruction where it has one. */
#ifndef NETFOLD_KERNELS_CRC32C_H
#define NETFOLD_KERNELS_CRC32C_H

#include "base/file.h"

/* Returns the checksum of `bytes`. */
uint32_t crc32c_compute(Str bytes);

/* Returns the same without the processor's instruction. */
uint32_t crc32c_compute_portable(Str bytes);

/* Returns the checksum of `bytes`, which lie in `mapping`. It uses all cores, and leaves no pages
 * of a large file resident. */
uint32_t crc32c_compute_mapped(Context *cx, const Mapping *mapping, Str bytes);

#endif
