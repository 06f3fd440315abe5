// Follows keys through a PL/pgSQL routine's statements, in the order in which they are written.
#include "pg/migrate/attempt.h"
#include "pg/migrate/application/plpgsql_function.h"

namespace snowflake::flow {
namespace {

bool gather_text(Node* node, void* buffer) {
    if (node == nullptr) return false;
    const auto* piece = NODE_AS(Const, node);
    if (piece != nullptr && !piece->constisnull && piece->consttype == TEXTOID)
        appendStringInfoString(static_cast<StringInfo>(buffer),
                               TextDatumGetCString(piece->constvalue));
    return expression_tree_walker(node, as_walker(gather_text), buffer);
}

bool catches_overflow(const PLpgSQL_stmt_block* block) {
    if (block->exceptions == nullptr) return false;
    for (const auto* handler : Each<PLpgSQL_exception>{block->exceptions->exc_list})
        for (const auto* condition = handler->conditions; condition; condition = condition->next)
            if (strcmp(condition->condname, "others") == 0 ||
                ERRCODE_TO_CATEGORY(condition->sqlerrstate) == ERRCODE_DATA_EXCEPTION)
                return true;
    return false;
}

class Reader {
public:
    Reader(Routine& routine, PLpgSQL_function* function)
        : routine_(routine),
          place_(routine.place),
          compiled_(with_variables(routine, function)),
          cursors_(static_cast<List**>(palloc0(sizeof(List*) * compiled_.function->ndatums))) {}

    void read() {
        statement(reinterpret_cast<PLpgSQL_stmt*>(compiled_.function->action));
        for (int i = 0; i < compiled_.function->ndatums; i++)
            if (compiled_.variables[i] != nullptr) report_walk(place_, *compiled_.variables[i]);
        const int output = compiled_.function->out_param_varno;
        if (output >= 0 && compiled_.variables[output] != nullptr)
            absorb(routine_.result->term, compiled_.variables[output]->term);
    }

private:
    List* query(const PLpgSQL_expr* expression, Node** first_value = nullptr) {
        if (expression == nullptr) return NIL;
        Visible visible{&compiled_, expression};
        return follow_statement(place_, names_of(visible), expression->query, expression->parseMode,
                                first_value);
    }

    // Also gives the value, if that is the same whenever this trigger fires.
    List* query_constant(const PLpgSQL_expr* expression, Const** value, Node** tree) {
        List* columns = query(expression, tree);
        if (*tree != nullptr) attempt([&] { *value = constant_value(*tree); });
        return columns;
    }

    void store(int datum, List* columns) {
        Variable* variable = variable_of(compiled_, datum);
        if (variable != nullptr && columns != NIL)
            assign(place_, *variable, *static_cast<Term*>(linitial(columns)));
    }

    // INTO, or a loop's target.
    void store_row(const PLpgSQL_variable* target, List* columns) {
        if (target == nullptr || columns == NIL) return;
        if (target->dtype != PLPGSQL_DTYPE_ROW)
            return assign_row(place_, *compiled_.variables[target->dno], columns);
        const auto* row = reinterpret_cast<const PLpgSQL_row*>(target);
        for (int i = 0; i < Min(row->nfields, list_length(columns)); i++)
            store(row->varnos[i], list_make1(list_nth(columns, i)));
    }

    // EXECUTE. Its text is read if it is a constant.
    List* dynamic(const PLpgSQL_expr* command, List* parameters) {
        Names names{};
        Term passed{};
        for (const auto* parameter : Each<PLpgSQL_expr>{parameters}) {
            List* columns = query(parameter);
            Term term =
                columns != NIL ? *static_cast<Term*>(linitial(columns)) : plain_term(UNKNOWNOID);
            Variable* variable = make_variable(*place_.run, "", "a value in USING", term);
            variable->term = term;
            names.variables = lappend(names.variables, variable);
            absorb(passed, term);
        }
        Const* sql = nullptr;
        Node* tree = nullptr;
        for (const Term* term : Each<Term>{query_constant(command, &sql, &tree)})
            absorb(passed, *term);
        if (routine_.firing != nullptr)
            names.transition_tables = routine_.firing->transition_tables;
        if (sql != nullptr && !sql->constisnull && sql->consttype == TEXTOID)
            return follow_statement(place_, names, TextDatumGetCString(sql->constvalue),
                                    RAW_PARSE_DEFAULT);
        report(place_,
               {.kind = "unread", .sources = passed.sources, .detail = "it is built at run time"});
        note_expanded_rows(tree, names.variables);
        return NIL;
    }

    // As in EXECUTE 'INSERT INTO ' || name || ' SELECT ($1).*' USING NEW.
    void note_expanded_rows(Node* command, List* parameters) {
        StringInfoData pieces;
        initStringInfo(&pieces);
        gather_text(command, &pieces);
        int n = 0;
        for (const auto* parameter : Each<Variable>{parameters}) {
            n++;
            const Oid rel = get_typ_typrelid(parameter->term.type);
            if (OidIsValid(rel) && (strstr(pieces.data, psprintf("$%d.*", n)) != nullptr ||
                                    strstr(pieces.data, psprintf("($%d).*", n)) != nullptr))
                report(place_, {.kind = "row copied", .target = rel});
        }
    }

    List* cursor(int datum) {
        const auto* var = reinterpret_cast<PLpgSQL_var*>(compiled_.function->datums[datum]);
        return var->cursor_explicit_expr != nullptr ? query(var->cursor_explicit_expr)
                                                    : cursors_[datum];
    }

    void open_cursor(int datum, const PLpgSQL_expr* arguments) {
        const auto* var = reinterpret_cast<PLpgSQL_var*>(compiled_.function->datums[datum]);
        if (arguments != nullptr)
            store_row(reinterpret_cast<PLpgSQL_variable*>(
                          compiled_.function->datums[var->cursor_explicit_argrow]),
                      query(arguments));
    }

    void statements(List* body) {
        for (auto* each : Each<PLpgSQL_stmt>{body}) statement(each);
    }

    void conditional(List* body) {
        const bool was_conditional = place_.is_conditional;
        place_.is_conditional = true;
        statements(body);
        place_.is_conditional = was_conditional;
    }

    void repeated(List* body) {
        place_.loop_depth++;
        conditional(body);
        place_.loop_depth--;
    }

    // Reads a branch unless it is never taken. Returns whether it always is.
    bool branch(const PLpgSQL_expr* condition, List* body) {
        Const* known = nullptr;
        Node* tree = nullptr;
        query_constant(condition, &known, &tree);
        for (const Term* term : Each<Term>{place_.parameters}) {
            const FamilyColumn* member = family_column(*place_.run, term->rel, term->attnum);
            if (term->from_row && member != nullptr && member->is_key) place_.has_tested_key = true;
        }
        const bool is_known = known != nullptr && known->consttype == BOOLOID;
        const bool is_true = is_known && !known->constisnull && DatumGetBool(known->constvalue);
        if (!is_known || is_true) conditional(body);
        return is_true;
    }

    void read(const PLpgSQL_stmt_if* choice) {
        if (branch(choice->cond, choice->then_body)) return;
        for (const auto* other : Each<PLpgSQL_if_elsif>{choice->elsif_list})
            if (branch(other->cond, other->stmts)) return;
        conditional(choice->else_body);
    }

    void read(const PLpgSQL_stmt_case* choice) {
        Const* known = nullptr;
        Node* tree = nullptr;
        if (List* tested = query_constant(choice->t_expr, &known, &tree)) {
            compiled_.variables[choice->t_varno]->term = *static_cast<Term*>(linitial(tested));
            compiled_.variables[choice->t_varno]->constant = known;
        }
        for (const auto* when : Each<PLpgSQL_case_when>{choice->case_when_list})
            if (branch(when->expr, when->stmts)) return;
        conditional(choice->else_stmts);
    }

    void read(const PLpgSQL_stmt_block* block) {
        for (int i = 0; i < block->n_initvars; i++) {
            const auto* declared = reinterpret_cast<PLpgSQL_variable*>(
                compiled_.function->datums[block->initvarnos[i]]);
            place_.line = declared->lineno;
            store(declared->dno, query(declared->default_val));
        }
        const bool was_guarded = place_.is_guarded;
        place_.is_guarded = was_guarded || catches_overflow(block);
        statements(block->body);
        place_.is_guarded = was_guarded;
        if (block->exceptions == nullptr) return;
        for (const auto* handler : Each<PLpgSQL_exception>{block->exceptions->exc_list})
            conditional(handler->action);
    }

    void read(const PLpgSQL_stmt_fori* loop) {
        for (const PLpgSQL_expr* bound : {loop->lower, loop->upper})
            store(loop->var->dno, query(bound));
        repeated(loop->body);
    }

    void read(const PLpgSQL_stmt_foreach_a* loop) {
        store(loop->varno, query(loop->expr));
        repeated(loop->body);
    }

    void read(const PLpgSQL_stmt_open* open) {
        open_cursor(open->curvar, open->argquery);
        cursors_[open->curvar] = open->dynquery != nullptr ? dynamic(open->dynquery, open->params)
                                 : open->query != nullptr  ? query(open->query)
                                                           : cursor(open->curvar);
    }

    void read(const PLpgSQL_stmt_return_query* exit) {
        List* columns =
            exit->query != nullptr ? query(exit->query) : dynamic(exit->dynquery, exit->params);
        check_result(routine_, columns, true);
        return_columns(routine_, columns);
    }

    template <typename Loop>
    void loop(const Loop* over, List* columns) {
        store_row(over->var, columns);
        repeated(over->body);
    }

    template <typename Return>
    void give_back(const Return* exit) {
        if (routine_.firing != nullptr) {
            query(exit->expr);
        } else if (exit->expr != nullptr) {
            return_columns(routine_, query(exit->expr));
        } else if (exit->retvarno >= 0 && exit->retvarno != compiled_.function->out_param_varno) {
            Variable* variable = variable_of(compiled_, exit->retvarno);
            if (variable == nullptr) return;
            place_.statement = psprintf("RETURN %s", variable->name);
            return_columns(routine_, list_make1(&variable->term));
        }
    }

    void statement(PLpgSQL_stmt* any) {
        check_stack_depth();
        CHECK_FOR_INTERRUPTS();
        place_.line = any->lineno;
// NOLINTNEXTLINE(bugprone-macro-parentheses): it makes a type's name
#define AS(kind) reinterpret_cast<PLpgSQL_stmt_##kind*>(any)
        switch (any->cmd_type) {
            case PLPGSQL_STMT_BLOCK:
                return read(AS(block));
            case PLPGSQL_STMT_IF:
                return read(AS(if));
            case PLPGSQL_STMT_CASE:
                return read(AS(case));
            case PLPGSQL_STMT_FORI:
                return read(AS(fori));
            case PLPGSQL_STMT_FOREACH_A:
                return read(AS(foreach_a));
            case PLPGSQL_STMT_OPEN:
                return read(AS(open));
            case PLPGSQL_STMT_ASSIGN:
                return store(AS(assign)->varno, query(AS(assign)->expr));
            case PLPGSQL_STMT_LOOP:
                return repeated(AS(loop)->body);
            case PLPGSQL_STMT_WHILE:
                query(AS(while)->cond);
                return repeated(AS(while)->body);
            case PLPGSQL_STMT_FORS:
                return loop(AS(fors), query(AS(fors)->query));
            case PLPGSQL_STMT_DYNFORS:
                return loop(AS(dynfors), dynamic(AS(dynfors)->query, AS(dynfors)->params));
            case PLPGSQL_STMT_FORC:
                open_cursor(AS(forc)->curvar, AS(forc)->argquery);
                return loop(AS(forc), cursor(AS(forc)->curvar));
            case PLPGSQL_STMT_FETCH:
                return store_row(AS(fetch)->target, cursors_[AS(fetch)->curvar]);
            case PLPGSQL_STMT_RETURN:
                return give_back(AS(return ));
            case PLPGSQL_STMT_RETURN_NEXT:
                return give_back(AS(return_next));
            case PLPGSQL_STMT_RETURN_QUERY:
                return read(AS(return_query));
            case PLPGSQL_STMT_EXECSQL:
                return store_row(AS(execsql)->target, query(AS(execsql)->sqlstmt));
            case PLPGSQL_STMT_DYNEXECUTE:
                return store_row(AS(dynexecute)->target,
                                 dynamic(AS(dynexecute)->query, AS(dynexecute)->params));
            case PLPGSQL_STMT_PERFORM:
                query(AS(perform)->expr);
                return;
            case PLPGSQL_STMT_CALL:
                query(AS(call)->expr);
                return;
            case PLPGSQL_STMT_EXIT:
                query(AS(exit)->cond);
                return;
            case PLPGSQL_STMT_ASSERT:
                query(AS(assert)->cond);
                return;
            case PLPGSQL_STMT_RAISE:
                for (const auto* value : Each<PLpgSQL_expr>{AS(raise)->params}) query(value);
                return;
            default:
                return;
        }
#undef AS
    }

    Routine& routine_;
    Place& place_;
    const Compiled compiled_;
    List** cursors_;  // by datum number: the columns of the query that was last opened
};

}  // namespace

void follow_plpgsql(Routine& routine) {
    PLpgSQL_function* function = compile_function(routine.place.object);
    use_count(function)++;  // a routine that calls itself is compiled again meanwhile
    PG_TRY();
    { Reader(routine, function).read(); }
    PG_FINALLY();
    { use_count(function)--; }
    PG_END_TRY();
}

}  // namespace snowflake::flow
