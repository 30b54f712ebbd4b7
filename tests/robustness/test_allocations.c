/* Fails each allocation of a conversion in turn. The call must report it and change no file. */
#include <dirent.h>
#include <errno.h>
#include <unistd.h>

#include "sample.h"

static long countdown; /* The allocation that takes this to 0 fails. */

/* Replaces the C library's function, which allocates all of netfold's blocks. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int posix_memalign(void **memory, size_t alignment, size_t size)
{
    if (--countdown == 0)
        return ENOMEM;
    *memory = aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
    return *memory ? 0 : ENOMEM;
}

static void write_old_content(const char *path)
{
    FILE *file = fopen(path, "w");
    EXPECT(file && fputs("old", file) >= 0 && fclose(file) == 0);
}

static bool has_old_content(const char *path)
{
    char text[8] = "";
    FILE *file = fopen(path, "r");
    EXPECT(file && fread(text, 1, sizeof text - 1, file) && fclose(file) == 0);
    return strcmp(text, "old") == 0;
}

/* Returns how many entries there were. */
static int clear_directory(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    for (const struct dirent *entry; directory && (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0) {
            count++;
            EXPECT(unlinkat(dirfd(directory), entry->d_name, 0) == 0);
        }
    EXPECT(!directory || closedir(directory) == 0);
    return count;
}

/* Returns whether the conversion reached allocation `number`. */
static bool convert_with_failing_allocation(long number, const char *result,
                                            const char *const *options)
{
    char text[512];
    NfJob *job = nf_job_new();
    countdown = 0;
    for (; *options; options += 2)
        EXPECT(nf_set(job, options[0], options[1]) == NF_OK);
    write_old_content(result);
    write_old_content("page.html");

    countdown = number;
    NfStatus status = nf_convert_model(job, sample_model(text, sizeof text, 40), result);
    bool reached = countdown <= 0;
    EXPECT(status == NF_OK || (status == NF_NO_MEMORY && reached));
    EXPECT(has_old_content(result) == (status != NF_OK));
    if (status != NF_OK) {
        EXPECT(strstr(nf_error(job), "out of memory") && !*nf_output(job));
        EXPECT(has_old_content("page.html") && access("pieces", F_OK) != 0);
    }
    clear_directory("pieces");
    rmdir("pieces");
    EXPECT(clear_directory(".") == 2 || status == NF_OK);
    nf_job_free(job);
    return reached;
}

int main(void)
{
    static const struct {
        const char *result, *options[7];
    } cases[] = {
        {"result.onnx", {"external-data", NULL, "json", NULL}},
        {"result.tflite", {"report", "page.html", "split", "pieces"}},
        {"result.circle", {"verify"}},
        {"result.nf", {"quantize", "weights"}},
    };
    char directory[] = "netfold-test-XXXXXX";
    EXPECT(mkdtemp(directory) && chdir(directory) == 0);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        long number = 1;
        while (convert_with_failing_allocation(number, cases[i].result, cases[i].options))
            number++;
        EXPECT(number > 10);
    }
    EXPECT(chdir("..") == 0 && rmdir(directory) == 0);
    return 0;
}
