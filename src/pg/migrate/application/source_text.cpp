#include "pg/migrate/application/source_text.h"

#include "pg/migrate/scanner.h"

namespace snowflake::flow {
namespace {

struct Parse {
    Place* place;
    const Names* names;
};

// The first character of a string literal; 0 for any other node.
char literal_start(void* node) {
    auto* literal = NODE_AS(A_Const, node);
    if (literal == nullptr || nodeTag(&literal->val) != T_String) return 0;
    const char* text = strVal(&literal->val);
    return text[strspn(text, " \t\n\r\v\f")];
}

// The parser reads a literal as the type that its context asks for. An array, row or range may
// hold a domain, whose check would then run as our caller. So those literals become NULL.
void disarm_literal(Node* node, Spelling& spelling) {
    const char start = literal_start(node);
    if (start != '{' && start != '(' && start != '[' && start != *kUnknownValue) return;
    if (start == '{' && strpbrk(strVal(&castNode(A_Const, node)->val), "123456789") != nullptr)
        spelling.lists = lappend_int(spelling.lists, exprLocation(node));
#if PG_VERSION_NUM >= 150000
    castNode(A_Const, node)->isnull = true;
#else
    castNode(A_Const, node)->val.type = T_Null;
#endif
}

// Keeps a piece of dynamic SQL, such as ' (a, b) VALUES ', from being taken for a row.
void keep_as_text(Node*& operand) {
    if (literal_start(operand) != '(') return;
    auto* cast = makeNode(TypeCast);
    cast->arg = operand;
    cast->typeName = makeTypeNameFromOid(TEXTOID, -1);
    cast->location = -1;
    operand = as_node(cast);
}

bool prepare(Node* node, void* context) {
    if (node == nullptr) return false;
    auto& spelling = *static_cast<Spelling*>(context);
    disarm_literal(node, spelling);
    if (auto* cast = NODE_AS(TypeCast, node)) {
        if (IsA(cast->arg, A_Const) && literal_start(cast->arg) != *kUnknownValue &&
            LookupTypeNameOid(nullptr, cast->typeName, false) < FirstNormalObjectId)
            return false;  // a built-in type holds no user's domain
        spelling.casts = lappend(spelling.casts, cast);
    } else if (auto* op = NODE_AS(A_Expr, node)) {
        if (op->kind == AEXPR_OP && strcmp(strVal(llast(op->name)), "||") == 0) {
            keep_as_text(op->lexpr);
            keep_as_text(op->rexpr);
        }
    } else if (const auto* column = NODE_AS(ColumnRef, node)) {
        if (IsA(llast(column->fields), A_Star))
            spelling.stars = lappend_int(spelling.stars, column->location);
    } else if (const auto* path = NODE_AS(A_Indirection, node)) {
        if (IsA(llast(path->indirection), A_Star))
            spelling.stars = lappend_int(spelling.stars, exprLocation(path->arg));
    } else if (const auto* cte = NODE_AS(CommonTableExpr, node)) {
        if (cte->cycle_clause != nullptr) {  // the server's walker leaves it out
            prepare(cte->cycle_clause->cycle_mark_value, context);
            prepare(cte->cycle_clause->cycle_mark_default, context);
        }
    }
    return raw_expression_tree_walker(node, as_walker(prepare), context);
}

Node* parameter_for(Place& place, const Variable& variable, int location) {
    if (variable.constant != nullptr) return as_node(shallow_copy(variable.constant));
    place.parameters = lappend(place.parameters, shallow_copy(&variable.term));
    auto* param = makeNode(Param);
    param->paramkind = PARAM_EXTERN;
    param->paramid = list_length(place.parameters);
    param->paramtype = variable.term.old_type;
    param->paramtypmod = -1;
    param->paramcollid = get_typcollation(param->paramtype);
    param->location = location;
    return as_node(param);
}

Node* resolve_name(ParseState* state, ColumnRef* reference) {
    const auto& [place, names] = *static_cast<Parse*>(state->p_ref_hook_state);
    const int count = list_length(reference->fields);
    if (count > 3 || names->find == nullptr) return nullptr;
    const char* parts[3] = {};
    for (int i = 0; i < count; i++) {
        Node* part = as_node(list_nth(reference->fields, i));
        parts[i] = IsA(part, A_Star) ? "*" : strVal(part);
    }
    int used = 0;
    const Variable* variable = names->find(*names, parts, &used);
    if (variable == nullptr || count > used + 1) return nullptr;
    if (used == count || IsA(llast(reference->fields), A_Star))
        return parameter_for(*place, *variable, reference->location);
    for (const auto* field : Each<Variable>{variable->fields})
        if (strcmp(field->name, parts[used]) == 0)
            return parameter_for(*place, *field, reference->location);
    return nullptr;
}

Node* resolve_unclaimed_name(ParseState* state, ColumnRef* reference, Node* column) {
    return column == nullptr ? resolve_name(state, reference) : nullptr;
}

Node* resolve_number(ParseState* state, ParamRef* reference) {
    const auto& [place, names] = *static_cast<Parse*>(state->p_ref_hook_state);
    const char* parts[3] = {psprintf("$%d", reference->number)};
    int used = 0;
    const Variable* variable = names->find != nullptr ? names->find(*names, parts, &used) : nullptr;
    if (variable == nullptr && reference->number >= 1 &&
        reference->number <= list_length(names->variables))
        variable = static_cast<Variable*>(list_nth(names->variables, reference->number - 1));
    return variable != nullptr ? parameter_for(*place, *variable, reference->location) : nullptr;
}

// These few are marked stable only because they print values of any type.
bool is_unsafe_function(Oid function, void*) {
    if (function == F_FORMAT_TEXT || function == F_FORMAT_TEXT_ANY || function == F_CONCAT ||
        function == F_TEXTANYCAT || function == F_ANYTEXTCAT)
        return false;
    return function >= FirstNormalObjectId || func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

bool may_run_users_code(Node* node, void* has_parameters) {
    if (node == nullptr) return false;
    if (IsA(node, Param)) *static_cast<bool*>(has_parameters) = true;
    if (IsA(node, SubLink) || IsA(node, Var) || IsA(node, Aggref) || IsA(node, WindowFunc) ||
        IsA(node, SQLValueFunction) || IsA(node, CoerceToDomain) ||
        check_functions_in_node(node, is_unsafe_function, nullptr))
        return true;
    if (const auto* constant = NODE_AS(Const, node))
        return constant->consttype >= FirstNormalObjectId;
    return expression_tree_walker(node, as_walker(may_run_users_code), has_parameters);
}

// The text's words, with "." and "%"; any other token is "".
List* tokens(const char* body) {
    Scanner scanner(body);
    List* words = NIL;
    while (const int token = scanner.next()) {
        const char* word = token == Scanner::kName ? scanner.name()
                           : token == '.'          ? "."
                           : token == '%'          ? "%"
                                                   : "";
        words = lappend(words, pstrdup(word));
    }
    scanner.finish();
    return words;
}

}  // namespace

bool is_query(const Node* statement) {
#if PG_VERSION_NUM >= 150000
    if (IsA(statement, MergeStmt)) return true;
#endif
    return IsA(statement, SelectStmt) || IsA(statement, InsertStmt) || IsA(statement, UpdateStmt) ||
           IsA(statement, DeleteStmt);
}

Query* analyze(Place& place, const Names& names, Node* statement) {
    if (const auto* create = NODE_AS(CreateTableAsStmt, statement)) statement = create->query;
    if (const auto* alter = NODE_AS(AlterSeqStmt, statement))
        note_sequence(place, RangeVarGetRelid(alter->sequence, NoLock, true));
    if (!is_query(statement) && !IsA(statement, PLAssignStmt) && !IsA(statement, CallStmt))
        return nullptr;
    place.parameters = NIL;
    place.spelling = {};
    const auto* call = NODE_AS(CallStmt, statement);
    prepare(call != nullptr ? as_node(call->funccall) : statement, &place.spelling);

    Parse parse{&place, &names};
    ParseState* state = make_parsestate(nullptr);
    state->p_sourcetext = place.statement;
    state->p_queryEnv = names.transition_tables;
    state->p_ref_hook_state = &parse;
    state->p_pre_columnref_hook = names.prefers_variables ? resolve_name : nullptr;
    state->p_post_columnref_hook = resolve_unclaimed_name;
    state->p_paramref_hook = resolve_number;
    Query* query = transformStmt(state, statement);
    free_parsestate(state);
    return query;
}

Const* constant_value(Node* expression) {
    bool has_parameters = false;
    if (may_run_users_code(expression, &has_parameters) || expression_returns_set(expression))
        return nullptr;
    Node* value = has_parameters
                      ? eval_const_expressions(nullptr, expression)
                      : as_node(evaluate_expr(expression_planner(as_expr(expression)),
                                              exprType(expression), -1, exprCollation(expression)));
    return NODE_AS(Const, value);
}

List* copied_types(const char* body) {
    List* words = tokens(body);
    const auto word = [words](int i) {
        return i >= 0 ? static_cast<char*>(list_nth(words, i)) : pstrdup("");
    };
    List* declarations = NIL;
    for (int i = 2; i + 1 < list_length(words); i++) {
        if (strcmp(word(i), "%") != 0 || strcmp(word(i + 1), "type") != 0) continue;
        int first = i - 1;
        List* source = list_make1(makeString(word(first)));
        while (strcmp(word(first - 1), ".") == 0)
            source = lcons(makeString(word(first -= 2)), source);
        const Declaration found{word(first - (strcmp(word(first - 1), "constant") == 0 ? 2 : 1)),
                                source};
        declarations = lappend(declarations, shallow_copy(&found));
    }
    return declarations;
}

}  // namespace snowflake::flow
