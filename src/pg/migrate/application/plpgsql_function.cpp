#include "pg/migrate/application/plpgsql_function.h"

namespace snowflake::flow {
namespace {

template <typename Function>
Function* plpgsql_symbol(const char* name) {
    return reinterpret_cast<Function*>(
        load_external_function("$libdir/plpgsql", name, true, nullptr));
}

Const* make_constant(Oid type, Datum value) {
    return makeConst(type, -1, get_typcollation(type), get_typlen(type), value, false, false);
}

Const* name_constant(const char* name) {
    return make_constant(NAMEOID, DirectFunctionCall1(namein, CStringGetDatum(name)));
}

// TG_TABLE_NAME and its kin, by which one function serves several tables.
Const* trigger_constant(const Firing& firing, PLpgSQL_promise_type promise) {
    const int events = firing.type & TRIGGER_TYPE_EVENT_MASK;
    const char* event = events == TRIGGER_TYPE_INSERT   ? "INSERT"
                        : events == TRIGGER_TYPE_UPDATE ? "UPDATE"
                        : events == TRIGGER_TYPE_DELETE ? "DELETE"
                                                        : nullptr;
    // A partitioned table's trigger fires with the name of a partition.
    const bool has_one_name = get_rel_relkind(firing.rel) != RELKIND_PARTITIONED_TABLE;
    switch (promise) {
        case PLPGSQL_PROMISE_TG_NAME:
            return name_constant(firing.name);
        case PLPGSQL_PROMISE_TG_TABLE_NAME:
            return has_one_name ? name_constant(get_rel_name(firing.rel)) : nullptr;
        case PLPGSQL_PROMISE_TG_TABLE_SCHEMA:
            return name_constant(get_namespace_name(get_rel_namespace(firing.rel)));
        case PLPGSQL_PROMISE_TG_ARGV:
            return make_constant(TEXTARRAYOID, firing.arguments);
        case PLPGSQL_PROMISE_TG_OP:
            return event != nullptr ? make_constant(TEXTOID, CStringGetTextDatum(event)) : nullptr;
        default:
            return nullptr;
    }
}

// What a variable that is declared with %TYPE will be; no type if it is declared otherwise.
Term copied_term(const Compiled& compiled, List* declarations, const PLpgSQL_var* var) {
    for (const auto* declared : Each<Declaration>{declarations}) {
        if (strcmp(declared->variable, var->refname) != 0) continue;
        const char* last = strVal(llast(declared->source));
        const int parts = list_length(declared->source);
        for (int i = 0; parts == 1 && i < var->dno; i++)
            if (compiled.variables[i] != nullptr && strcmp(compiled.variables[i]->name, last) == 0)
                return compiled.variables[i]->term;
        if (parts != 2 && parts != 3) continue;
        List* table = list_truncate(list_copy(declared->source), parts - 1);
        const Oid rel = RangeVarGetRelid(makeRangeVarFromNameList(table), NoLock, true);
        return column_term(*compiled.routine->place.run, rel, get_attnum(rel, last));
    }
    return {};
}

Variable* scalar_variable(const Compiled& compiled, List* declarations, const PLpgSQL_var* var) {
    const Routine& routine = *compiled.routine;
    Term term = plain_term(var->datatype->typoid, var->datatype->atttypmod);
    const Term copied = copied_term(compiled, declarations, var);
    if (copied.is_retyped()) {
        term.type = type_is_array(term.type) && !type_is_array(copied.type)
                        ? get_array_type(copied.type)
                        : copied.type;
        term.typmod = -1;
        absorb(term, copied);
    }
    Variable* variable = make_variable(*routine.place.run, var->refname,
                                       psprintf("variable %s", var->refname), term);
    variable->is_unset = true;
    if (routine.firing != nullptr)
        variable->constant = trigger_constant(*routine.firing, var->promise);
    return variable;
}

Variable* record_variable(const Compiled& compiled, const PLpgSQL_rec* record) {
    const Routine& routine = *compiled.routine;
    const bool is_new = routine.firing != nullptr && record->dno == compiled.function->new_varno;
    const bool is_old = routine.firing != nullptr && record->dno == compiled.function->old_varno;
    Term term =
        plain_term(is_new || is_old ? get_rel_type_id(routine.firing->rel) : record->rectypeid);
    term.from_row = is_new || is_old;
    Variable* row = make_variable(*routine.place.run, record->refname,
                                  psprintf("variable %s", record->refname), term);
    for (auto* field : Each<Variable>{row->fields}) field->is_column = is_new;
    return row;
}

Variable* find_variable(const Names& names, const char* const* parts, int* parts_used) {
    static auto* const lookup = plpgsql_symbol<decltype(plpgsql_ns_lookup)>("plpgsql_ns_lookup");
    const auto& [compiled, expression] = *static_cast<Visible*>(names.context);
    const PLpgSQL_nsitem* item =
        lookup(expression->ns, false, parts[0], parts[1], parts[2], parts_used);
    return item != nullptr ? compiled->variables[item->itemno] : nullptr;
}

}  // namespace

// Compiles as CREATE FUNCTION's validator does. The compiler caches its result for the session, by
// collation among other things, and ours was made with a search_path that is only a guess. So it
// gets a collation that calls rarely have, and is marked as outdated for whoever looks next.
PLpgSQL_function* compile_function(Oid function) {
    static auto* const compiler = plpgsql_symbol<decltype(plpgsql_compile)>("plpgsql_compile");
    FmgrInfo info{};
    info.fn_oid = function;
    info.fn_mcxt = CurrentMemoryContext;
    TriggerData trigger{T_TriggerData};
    auto* call = static_cast<FunctionCallInfo>(palloc0(SizeForFunctionCallInfo(0)));
    call->flinfo = &info;
    call->fncollation = C_COLLATION_OID;
    if (get_func_rettype(function) == TRIGGEROID) call->context = as_node(&trigger);
    PLpgSQL_function* compiled = compiler(call, true);
#if PG_VERSION_NUM >= 180000
    compiled->cfunc.fn_xmin = InvalidTransactionId;
#else
    compiled->fn_xmin = InvalidTransactionId;
#endif
    return compiled;
}

Compiled with_variables(Routine& routine, PLpgSQL_function* function) {
    const Compiled compiled{
        &routine, function,
        static_cast<Variable**>(palloc0(sizeof(Variable*) * function->ndatums))};
    for (int i = 0; i < Min(function->fn_nargs, list_length(routine.arguments)); i++) {
        auto* argument = static_cast<Variable*>(list_nth(routine.arguments, i));
        if (!IsPolymorphicType(argument->term.type))
            compiled.variables[function->fn_argvarnos[i]] = argument;
    }
    List* declarations = copied_types(routine.body);
    for (int i = 0; i < function->ndatums; i++) {
        PLpgSQL_datum* datum = function->datums[i];
        if (compiled.variables[i] != nullptr) continue;
        if (datum->dtype == PLPGSQL_DTYPE_VAR || datum->dtype == PLPGSQL_DTYPE_PROMISE)
            compiled.variables[i] =
                scalar_variable(compiled, declarations, reinterpret_cast<PLpgSQL_var*>(datum));
        else if (datum->dtype == PLPGSQL_DTYPE_REC)
            compiled.variables[i] =
                record_variable(compiled, reinterpret_cast<PLpgSQL_rec*>(datum));
    }
    return compiled;
}

Variable* variable_of(const Compiled& compiled, int datum) {
    const PLpgSQL_datum* found = compiled.function->datums[datum];
    if (found->dtype == PLPGSQL_DTYPE_RECFIELD) {
        const auto* field = reinterpret_cast<const PLpgSQL_recfield*>(found);
        for (auto* known : Each<Variable>{compiled.variables[field->recparentno]->fields})
            if (strcmp(known->name, field->fieldname) == 0) return known;
    }
    return compiled.variables[datum];
}

Names names_of(Visible& visible) {
    const Firing* firing = visible.compiled->routine->firing;
    return {
        .find = find_variable,
        .context = &visible,
        .prefers_variables = visible.compiled->function->resolve_option == PLPGSQL_RESOLVE_VARIABLE,
        .transition_tables = firing != nullptr ? firing->transition_tables : nullptr};
}

}  // namespace snowflake::flow
