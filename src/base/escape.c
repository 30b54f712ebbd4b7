#include "base/escape.h"

/* One UTF-8 character, or one byte that starts none. */
typedef struct Character {
    Str bytes;
    uint32_t code;
    bool is_valid;
} Character;

enum { REPLACEMENT_CHARACTER = 0xfffd, HIGH_SURROGATES = 0xd800, LOW_SURROGATES = 0xdc00 };

static Character decode_character(Str text)
{
    static const uint32_t min_codes[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (bytes[0] < 0x80)
        return (Character){{text.data, 1}, bytes[0], true};
    Character invalid = {{text.data, 1}, REPLACEMENT_CHARACTER};
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > text.size)
        return invalid;
    uint32_t code = bytes[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return invalid;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    bool is_surrogate = code >= HIGH_SURROGATES && code <= 0xdfff;
    bool is_valid = code >= min_codes[length] && code <= 0x10ffff && !is_surrogate;
    return is_valid ? (Character){{text.data, length}, code, true} : invalid;
}

static Character take_character(Str *text)
{
    Character character = decode_character(*text);
    *text = (Str){text->data + character.bytes.size, text->size - character.bytes.size};
    return character;
}

/* Controls, and the format characters that reorder, break or hide text. The joiners U+200C and
 * U+200D are part of ordinary words. */
static bool is_printable(Character character)
{
    static const uint32_t unprintable[][2] = {
        {0, 0x1f},        {0x7f, 0x9f},     {0x61c, 0x61c},   {0x200b, 0x200b}, {0x200e, 0x200f},
        {0x2028, 0x202e}, {0x2060, 0x206f}, {0xfeff, 0xfeff}, {0xfff9, 0xfffb}, {0xe0000, 0xe007f},
    };
    for (size_t i = 0; i < COUNT_OF(unprintable) && character.code >= unprintable[i][0]; i++)
        if (character.code <= unprintable[i][1])
            return false;
    return character.is_valid;
}

bool is_utf8_text(Str text)
{
    while (text.size) {
        Character character = take_character(&text);
        if (!character.is_valid || !character.code)
            return false;
    }
    return true;
}

static void append_escaped(Buffer *out, Str text, const char *special,
                           void (*escape)(Buffer *out, Character character))
{
    while (text.size) {
        Character character = take_character(&text);
        if (is_printable(character) && !strchr(special, character.bytes.data[0]))
            buffer_append(out, character.bytes);
        else
            escape(out, character);
    }
}

static void escape_as_hex(Buffer *out, Character character)
{
    if (character.code == '"' || character.code == '\\')
        buffer_printf(out, "\\%c", (char)character.code);
    else
        for (size_t i = 0; i < character.bytes.size; i++)
            buffer_printf(out, "\\x%02x", (unsigned char)character.bytes.data[i]);
}

static void escape_for_json(Buffer *out, Character character)
{
    uint32_t offset = character.code - 0x10000;
    if (character.code < 0x10000)
        buffer_printf(out, "\\u%04x", character.code);
    else
        buffer_printf(out, "\\u%04x\\u%04x", HIGH_SURROGATES + (offset >> 10),
                      LOW_SURROGATES + (offset & 0x3ff));
}

void append_printable(Buffer *out, Str text)
{
    append_escaped(out, text, "", escape_as_hex);
}

void append_quoted(Buffer *out, Str text)
{
    buffer_append(out, STR("\""));
    append_escaped(out, text, "\"\\", escape_as_hex);
    buffer_append(out, STR("\""));
}

void append_json(Buffer *out, Str text)
{
    buffer_append(out, STR("\""));
    append_escaped(out, text, "\"\\<>&", escape_for_json);
    buffer_append(out, STR("\""));
}
