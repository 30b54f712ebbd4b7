/* The libFuzzer interface and the structure-aware mutators. */
#ifndef NETFOLD_TESTS_FUZZ_H
#define NETFOLD_TESTS_FUZZ_H

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Each changes the bytes in place and returns their new size. */
typedef size_t Mutator(uint8_t *data, size_t size, size_t capacity, unsigned *seed);
Mutator mutate_protobuf, mutate_words, mutate_text;

#endif
