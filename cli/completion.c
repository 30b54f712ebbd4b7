/* Completion scripts for bash, zsh and fish, made from the tables of commands and options. */
#include <string.h>

#include "cli.h"

/* Returns the command that lists the values of `option`, one per line, or NULL. The scripts run it,
 * so they stay short and current. */
static const char *get_value_list_command(const NfOption *option)
{
    if (strcmp(option->name, "target") == 0)
        return "targets";
    bool names_passes =
        strcmp(option->topic, "passes") == 0 && option->argument && strchr(option->argument, ',');
    return names_passes ? "passes" : NULL;
}

#define FIRST_COLUMN "awk 'NR > 1 { print $1 }'"

static bool takes_path(const NfOption *option)
{
    return strstr(option->argument, "FILE") || strstr(option->argument, "DIR");
}

static void print_options(FILE *out, void (*print)(FILE *out, const NfOption *option))
{
    for (size_t i = 0; get_cli_option(i); i++)
        print(out, get_cli_option(i));
}

static void print_topics(FILE *out)
{
    for (const Topic *topic = topics; topic->name; topic++)
        fprintf(out, "%s%s", topic == topics ? "" : " ", topic->name);
}

/* Prints the first sentence of `text` for a single-quoted string, escaping the `special`
 * characters. */
static void print_hint(FILE *out, const char *text, const char *special)
{
    for (; *text && *text != ';' && strncmp(text, ". ", 2) != 0; text++)
        if (*text == '\'')
            fputs("'\\''", out);
        else
            fprintf(out, strchr(special, *text) ? "\\%c" : "%c", *text);
}

static void print_bash_name(FILE *out, const NfOption *option)
{
    fprintf(out, " --%s", option->name);
}

static void print_bash_values(FILE *out, const NfOption *option)
{
    if (get_value_list_command(option))
        fprintf(out, "    --%s) names=$(netfold %s | %s) ;;\n", option->name,
                get_value_list_command(option), FIRST_COLUMN);
    else if (option->argument && !takes_path(option))
        fprintf(out, "    --%s) compopt +o default 2>/dev/null ;;\n", option->name);
}

void print_bash_completion(FILE *out)
{
    fputs("_netfold() {\n  local word=$2 names=\n  case $3 in\n", out);
    print_options(out, print_bash_values);
    fputs("    generate) names='" GENERATOR_NAMES "' ;;\n    help) names='", out);
    print_topics(out);
    fputs("' ;;\n  esac\n  if [[ $word == -* ]]; then\n    names='", out);
    print_options(out, print_bash_name);
    fputs("'\n  elif ((COMP_CWORD == 1)); then\n    compopt -o filenames 2>/dev/null\n"
          "    mapfile -t COMPREPLY < <(compgen -f -W '",
          out);
    for (const Command *command = commands + 1; command->help; command++)
        fprintf(out, " %s", command->name);
    fputs(
        "' -- \"$word\")\n    return\n  fi\n"
        "  local last=${word##*,}\n"
        "  mapfile -t COMPREPLY < <(compgen -P \"${word%\"$last\"}\" -W \"$names\" -- \"$last\")\n"
        "}\ncomplete -o default -F _netfold netfold\n",
        out);
}

static void print_zsh_option(FILE *out, const NfOption *option)
{
    fprintf(out, "    '*--%s%s[", option->name, option->argument ? "=" : "");
    print_hint(out, option->help, "[]:");
    fputs("]", out);
    if (option->argument) {
        fputs(":", out);
        print_hint(out, option->argument, ":");
        if (get_value_list_command(option))
            fprintf(out,
                    takes_path(option) ? ":{compadd $(_netfold_list %s); _files}"
                                       : ":{_sequence compadd - $(_netfold_list %s)}",
                    get_value_list_command(option));
        else
            fputs(takes_path(option) ? ":_files" : ": ", out);
    }
    fputs("' \\\n", out);
}

void print_zsh_completion(FILE *out)
{
    fputs("#compdef netfold\n"
          "_netfold_list() { netfold $1 | " FIRST_COLUMN " }\n"
          "_netfold_first() {\n  local -a names=(\n",
          out);
    for (const Command *command = commands + 1; command->help; command++) {
        fprintf(out, "    '%s:", command->name);
        print_hint(out, command->help, "");
        fputs("'\n", out);
    }
    fputs("  )\n  _describe command names\n  _files\n}\n"
          "_netfold_rest() {\n  case $words[2] in\n"
          "    generate) compadd " GENERATOR_NAMES " ;;\n    help) compadd ",
          out);
    print_topics(out);
    fputs(" ;;\n    *) _files ;;\n  esac\n}\n_netfold() {\n  _arguments -S \\\n", out);
    print_options(out, print_zsh_option);
    fputs("    '1: :_netfold_first' '*: :_netfold_rest'\n}\n"
          "if [[ $funcstack[1] == _netfold ]]; then _netfold; else compdef _netfold netfold; fi\n",
          out);
}

static void print_fish_option(FILE *out, const NfOption *option)
{
    fprintf(out, "complete -c netfold -l %s", option->name);
    if (option->argument)
        fputs(takes_path(option) ? " -r" : " -x", out);
    if (get_value_list_command(option))
        fprintf(out, " -a '(__netfold_list %s)'", get_value_list_command(option));
    fputs(" -d '", out);
    print_hint(out, option->help, "");
    fputs("'\n", out);
}

void print_fish_completion(FILE *out)
{
    fputs("function __netfold_list\n"
          "    set -l before (commandline -ct | string replace -r '^--[^=]*=' '' |"
          " string replace -r '[^,]*$' '')\n"
          "    printf '%s\\n' \"$before\"(netfold $argv | " FIRST_COLUMN ")\nend\n",
          out);
    for (const Command *command = commands + 1; command->help; command++) {
        fprintf(out, "complete -c netfold -n __fish_use_subcommand -a %s -d '", command->name);
        print_hint(out, command->help, "");
        fputs("'\n", out);
    }
    fputs("complete -c netfold -n '__fish_seen_subcommand_from generate' -f -a '" GENERATOR_NAMES
          "'\n"
          "complete -c netfold -n '__fish_seen_subcommand_from help' -f -a '",
          out);
    print_topics(out);
    fputs("'\n", out);
    print_options(out, print_fish_option);
}
