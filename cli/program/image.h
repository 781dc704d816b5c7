/* A file's bytes, which may be anything. Whatever lies past their end reads as empty, or as 0. */
#pragma once

#include "base/text.h"

/* Empty unless it is a regular file that can be read. */
struct span image_map(const char *path);
void image_unmap(struct span image);

struct span image_part(struct span image, uint64_t offset, uint64_t length);
uint64_t image_little_endian(struct span image, uint64_t offset, size_t width);
uint64_t image_big_endian(struct span image, uint64_t offset, size_t width);

bool image_starts_with(struct span image, const char *text);
bool image_contains(struct span image, const char *text);
