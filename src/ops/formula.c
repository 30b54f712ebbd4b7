/* A recursive-descent parser of formulas that builds nodes while it parses. */
#include "ops/formula.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_NAMES = 20, MAX_ARGUMENTS = 12 };

/* The tensor `value`, or if that is NULL, the literal `number`. */
typedef struct Term {
    Value *value;
    double number;
} Term;

typedef struct FormulaParser {
    Builder *b;
    Attrs attrs;
    ElemType elem;
    const char *next;
    Str names[MAX_NAMES];
    Term terms[MAX_NAMES];
    int name_count;
} FormulaParser;

typedef struct Infix {
    const char *token;
    OpId op;
    int precedence;
} Infix;

static const Infix infixes[] = {
    {"==", OP_EQUAL, 0}, {"!=", OP_NOT_EQUAL, 0}, {"<", OP_LESS, 0}, {">", OP_GREATER, 0},
    {"+", OP_ADD, 1},    {"-", OP_SUB, 1},        {"*", OP_MUL, 2},  {"/", OP_DIV, 2},
};

static void skip_spaces(FormulaParser *parser)
{
    parser->next += strspn(parser->next, " ");
}

static bool accept_token(FormulaParser *parser, const char *token)
{
    skip_spaces(parser);
    bool found = strncmp(parser->next, token, strlen(token)) == 0;
    parser->next += found ? strlen(token) : 0;
    return found;
}

static void expect_token(FormulaParser *parser, const char *token)
{
    bool found = accept_token(parser, token);
    assert(found);
    (void)found;
}

static Str read_word(FormulaParser *parser)
{
    skip_spaces(parser);
    Str word = {parser->next, strspn(parser->next, "abcdefghijklmnopqrstuvwxyz_0123456789.")};
    parser->next += word.size;
    return word;
}

static void define_name(FormulaParser *parser, Str name, Term term)
{
    assert(parser->name_count < MAX_NAMES);
    parser->names[parser->name_count] = name;
    parser->terms[parser->name_count++] = term;
}

static Term look_up_name(const FormulaParser *parser, Str name)
{
    int index = parser->name_count - 1;
    while (index >= 0 && !str_is_equal(parser->names[index], name))
        index--;
    assert(index >= 0);
    return parser->terms[index];
}

static Value *materialize_term(Builder *b, Term term, ElemType elem)
{
    if (term.value)
        return term.value;
    if (!elem_is_float(elem) && !(term.number >= -0x1p63 && term.number < 0x1p63))
        fail(b->cx, NF_UNSUPPORTED, "%g is out of range for type %s", term.number,
             elem_get_name(elem));
    return elem_is_float(elem) ? build_scalar(b, elem, term.number)
                               : build_int(b, elem, (int64_t)term.number);
}

static Term apply_op(FormulaParser *parser, OpId op, const Term *arguments, int count)
{
    Attrs attrs = parser->attrs;
    if (core_ops[op].attrs & ATTR_BIT(ALPHA)) {
        attrs.alpha = count > 1 ? (float)arguments[1].number : 0;
        attrs.beta = count > 2 ? (float)arguments[2].number : 0;
        count = 1;
    }
    ElemType elem = parser->elem;
    for (int i = op == OP_SELECT; i < count; i++)
        if (arguments[i].value)
            elem = arguments[i].value->elem;
    Value *operands[MAX_ARGUMENTS];
    for (int i = 0; i < count; i++)
        operands[i] = materialize_term(parser->b, arguments[i], elem);
    return (Term){build_op(parser->b, op, &attrs, operands, count)};
}

static Term combine_terms(FormulaParser *parser, OpId op, Term a, Term b)
{
    if (a.value || b.value)
        return apply_op(parser, op, (Term[]){a, b}, 2);
    assert(op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV);
    if (op == OP_ADD || op == OP_SUB)
        return (Term){.number = op == OP_ADD ? a.number + b.number : a.number - b.number};
    return (Term){.number = op == OP_MUL ? a.number * b.number : a.number / b.number};
}

static Term parse_expression(FormulaParser *parser, int precedence);

static Term parse_call(FormulaParser *parser, Str name)
{
    Term arguments[MAX_ARGUMENTS];
    int count = 0;
    do {
        assert(count < MAX_ARGUMENTS);
        arguments[count++] = parse_expression(parser, 0);
    } while (accept_token(parser, ","));
    expect_token(parser, ")");
    if (!str_is(name, "polynomial"))
        return apply_op(parser, find_op(name)->id, arguments, count);
    Term sum = arguments[--count];
    while (--count > 0)
        sum = combine_terms(parser, OP_ADD, combine_terms(parser, OP_MUL, arguments[0], sum),
                            arguments[count]);
    return sum;
}

static Term parse_factor(FormulaParser *parser)
{
    if (accept_token(parser, "-")) {
        Term term = parse_factor(parser);
        return term.value ? apply_op(parser, OP_NEG, &term, 1) : (Term){.number = -term.number};
    }
    if (accept_token(parser, "(")) {
        Term term = parse_expression(parser, 0);
        expect_token(parser, ")");
        return term;
    }
    Str word = read_word(parser);
    if (word.data[0] >= '0' && word.data[0] <= '9')
        return (Term){.number = strtod(word.data, NULL)};
    return accept_token(parser, "(") ? parse_call(parser, word) : look_up_name(parser, word);
}

static const Infix *accept_infix(FormulaParser *parser, int precedence)
{
    for (size_t i = 0; i < COUNT_OF(infixes); i++)
        if (infixes[i].precedence >= precedence && accept_token(parser, infixes[i].token))
            return &infixes[i];
    return NULL;
}

static Term parse_expression(FormulaParser *parser, int precedence)
{
    Term left = parse_factor(parser);
    for (const Infix *infix; (infix = accept_infix(parser, precedence));)
        left =
            combine_terms(parser, infix->op, left, parse_expression(parser, infix->precedence + 1));
    return left;
}

Value *build_formula(Builder *b, const Attrs *attrs, const char *text, Value *const *operands,
                     int count)
{
    FormulaParser parser = {b, attrs ? *attrs : (Attrs){0}, operands[0]->elem, text};
    define_name(&parser, STR("pi"), (Term){.number = M_PI});
    define_name(&parser, STR("inf"), (Term){.number = INFINITY});
    define_name(&parser, STR("alpha"), (Term){.number = parser.attrs.alpha});
    define_name(&parser, STR("beta"), (Term){.number = parser.attrs.beta});
    define_name(&parser, STR("gamma"), (Term){.number = parser.attrs.gamma});
    define_name(&parser, STR("epsilon"), (Term){.number = parser.attrs.epsilon});
    for (int i = 0; i < count; i++) {
        define_name(&parser, read_word(&parser), (Term){operands[i]});
        expect_token(&parser, i + 1 < count ? "," : ":");
    }
    while (strchr(parser.next, ';')) {
        Str name = read_word(&parser);
        expect_token(&parser, "=");
        define_name(&parser, name, parse_expression(&parser, 0));
        expect_token(&parser, ";");
    }
    Term result = parse_expression(&parser, 0);
    assert(!*parser.next);
    return materialize_term(b, result, parser.elem);
}

Value *build_with_scalar(Builder *b, OpId op, Value *x, double number)
{
    return BUILD(b, op, x, build_scalar(b, x->elem, number));
}
