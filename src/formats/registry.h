/* The list of formats, and format detection. */
#ifndef NETFOLD_FORMATS_REGISTRY_H
#define NETFOLD_FORMATS_REGISTRY_H

#include "formats/format.h"

/* Terminated by NULL. */
extern const Format *const all_formats[];

/* These select a format by extension or by name. They fail with NF_USAGE unless it is writable. */
const Format *select_output_format(Arena *arena, const char *path);
const Format *find_writable_format(Arena *arena, const char *name);

/* Returns the format whose rules import the foreign nodes of `model`, or NULL. */
const Format *get_source_format(const Model *model);

/* Returns whether `model` was read from a format in the kernel family of `format`. */
bool has_same_kernel_family(const Model *model, const Format *format);

/* Returns `name` without any format's external data suffix. */
Str strip_data_suffix(Str name);

/* Returns the format of `container`. The extension decides, unless only another format's probe()
 * accepts the content. Fails with NF_INVALID if there is none. */
const Format *detect_input_format(Context *cx, const Container *container);

/* Returns the metadata of `model` that `format` can store, and adds a note for each other item. The
 * result is empty if `format` keeps the model's annotations. */
Properties transfer_properties(const Model *model, const Format *format);

#endif
