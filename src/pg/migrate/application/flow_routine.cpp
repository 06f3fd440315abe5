// Follows keys into routines and out of them. A routine is read once for each way in which keys
// are passed to it.
#include "pg/migrate/application/flow_routine.h"

#include "pg/migrate/attempt.h"

namespace snowflake::flow {
namespace {

struct Call {
    Oid function;
    Oid trigger;
    uint32 arguments;  // a hash of the keys in them
};

struct Summary {
    Call call;
    const Term* result;  // null while the routine is being read, and if it cannot be
    List* wanted;        // for each argument, a Bitmapset: the keys that it is meant to hold
};

// Null if the column is NULL.
const char* text_column(HeapTuple function, AttrNumber column) {
    bool is_null = false;
    const Datum value = SysCacheGetAttr(PROCOID, function, column, &is_null);
    return is_null ? nullptr : TextDatumGetCString(value);
}

const char* own_search_path(HeapTuple function) {
    bool is_null = false;
    const Datum settings = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_proconfig, &is_null);
    if (is_null) return nullptr;
    ArrayIterator each = array_create_iterator(DatumGetArrayTypeP(settings), 0, nullptr);
    for (Datum setting = 0; array_iterate(each, &setting, &is_null);) {
        char* name = nullptr;
        char* value = nullptr;
        ParseLongOption(TextDatumGetCString(setting), &name, &value);
        if (strcmp(name, "search_path") == 0) return value;
    }
    return nullptr;
}

// A routine that sets no search_path is taken to look beside its trigger's table and itself first,
// as it must where each tenant has a schema.
void use_search_path(const Routine& routine, HeapTuple function) {
    const char* path = own_search_path(function);
    if (path == nullptr) {
        const Oid own = get_func_namespace(routine.place.object);
        const Oid first = routine.firing != nullptr ? get_rel_namespace(routine.firing->rel) : own;
        const char* callers = routine.place.run->search_path;
        path =
            psprintf("%s, %s%s%s", quote_identifier(get_namespace_name(first)),
                     quote_identifier(get_namespace_name(own)), *callers != 0 ? ", " : "", callers);
    }
    set_config_option("search_path", path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
                      false);
}

List* argument_variables(Run& run, HeapTuple function) {
    Oid* types = nullptr;
    char** names = nullptr;
    char* modes = nullptr;
    const int count = get_func_arg_info(function, &types, &names, &modes);
    List* arguments = NIL;
    for (int i = 0; i < count; i++) {
        if (modes != nullptr && (modes[i] == PROARGMODE_OUT || modes[i] == PROARGMODE_TABLE))
            continue;
        const char* name = names != nullptr && *names[i] != 0 ? names[i] : psprintf("$%d", i + 1);
        arguments = lappend(arguments, make_variable(run, name, psprintf("argument %s", name),
                                                     plain_term(types[i])));
    }
    return arguments;
}

// The defaults belong to the last arguments.
void note_defaults(Routine& routine, HeapTuple function) {
    const char* tree = text_column(function, Anum_pg_proc_proargdefaults);
    if (tree == nullptr) return;
    const auto* defaults = static_cast<List*>(stringToNode(tree));
    int position = list_length(routine.arguments) - list_length(defaults);
    Scope scope{.place = &routine.place};
    for (Node* value : Each<Node>{defaults})
        static_cast<Variable*>(list_nth(routine.arguments, position++))->term.fallback =
            fallback_of(follow(scope, value));
}

Variable* result_variable(Run& run, HeapTuple function) {
    const Oid type = reinterpret_cast<Form_pg_proc>(GETSTRUCT(function))->prorettype;
    Variable* result = make_variable(run, "", "the result", plain_term(type));
    result->is_unset = true;
    if (TupleDesc outputs = build_function_result_tupdesc_t(function)) {
        result->term = {};  // not a record that takes any shape
        for (int i = 0; i < outputs->natts; i++) {
            const char* name = NameStr(TupleDescAttr(outputs, i)->attname);
            result->fields = lappend(
                result->fields, make_variable(run, name, psprintf("result column %s", name),
                                              plain_term(TupleDescAttr(outputs, i)->atttypid)));
        }
    }
    return result;
}

Variable* find_argument(const Names& names, const char* const* parts, int* parts_used) {
    const bool is_qualified =
        parts[1] != nullptr && strcmp(parts[0], static_cast<char*>(names.context)) == 0;
    for (*parts_used = is_qualified ? 2 : 1; *parts_used > 0; --*parts_used)
        for (auto* argument : Each<Variable>{names.variables})
            if (strcmp(argument->name, parts[*parts_used - 1]) == 0) return argument;
    return nullptr;
}

void follow_sql_text(Routine& routine) {
    const Names names{.find = find_argument,
                      .context = get_func_name(routine.place.object),
                      .variables = routine.arguments};
    List* columns = NIL;
    for (const auto* statement : Each<RawStmt>{raw_parser(routine.body, RAW_PARSE_DEFAULT)}) {
        const char* start = routine.body + statement->stmt_location;
        const char* sql = statement->stmt_len > 0 ? pnstrdup(start, statement->stmt_len) : start;
        columns = follow_statement(routine.place, names, sql, RAW_PARSE_DEFAULT);
    }
    check_result(routine, columns, false);
    return_columns(routine, columns);
}

void follow_sql_tree(Routine& routine, Node* body) {
    routine.place.is_stored = true;
    for (auto* argument : Each<Variable>{routine.arguments})
        routine.place.parameters = lappend(routine.place.parameters, &argument->term);
    List* queries = IsA(body, List) ? linitial_node(List, castNode(List, body)) : list_make1(body);
    List* columns = NIL;
    for (auto* query : Each<Query>{queries}) columns = follow_query(routine.place, query);
    check_result(routine, columns, false);
    return_columns(routine, columns);
}

void read_routine(Routine& routine, List* passed) {
    Place& place = routine.place;
    HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(place.object));
    if (!HeapTupleIsValid(function)) return;
    const Oid language = reinterpret_cast<Form_pg_proc>(GETSTRUCT(function))->prolang;
    if (language == ClanguageId || language == INTERNALlanguageId) return;
    use_search_path(routine, function);
    routine.body = text_column(function, Anum_pg_proc_prosrc);
    routine.arguments = argument_variables(*place.run, function);
    routine.result = result_variable(*place.run, function);
    note_defaults(routine, function);
    if (routine.firing != nullptr && TRIGGER_FOR_INSERT(routine.firing->type))
        note_insert(place, routine.firing->rel);
    for (int i = 0; i < Min(list_length(passed), list_length(routine.arguments)); i++) {
        auto* argument = static_cast<Variable*>(list_nth(routine.arguments, i));
        const auto* value = static_cast<Term*>(list_nth(passed, i));
        if (value != nullptr) assign(place, *argument, *value);
    }
    if (const char* tree = text_column(function, Anum_pg_proc_prosqlbody))
        follow_sql_tree(routine, as_node(stringToNode(tree)));
    else if (language == SQLlanguageId)
        follow_sql_text(routine);
    else if (strcmp(get_language_name(language, false), "plpgsql") == 0)
        follow_plpgsql(routine);
    else
        report(place, {.kind = "unread", .detail = "it is not in SQL or PL/pgSQL"});
}

// Reads a routine unless it has been read for the same call.
const Summary& summarize(Place place, const Firing* firing, List* passed, uint32 passed_hash) {
    Run& run = *place.run;
    if (run.routines == nullptr)
        run.routines = make_table(run.memory, sizeof(Call), sizeof(Summary));
    const Call call{place.object, place.trigger, passed_hash};
    bool is_known = false;
    auto* summary = static_cast<Summary*>(hash_search(run.routines, &call, HASH_ENTER, &is_known));
    if (is_known) return *summary;
    *summary = {call};
    const char* error = attempt_and_free([&] {
        Routine routine{.place = place, .firing = firing};
        read_routine(routine, passed);
        if (routine.result == nullptr) return;
        MemoryContextSwitchTo(run.memory);
        summary->result = lasting_copy(run, routine.result->term);
        for (const auto* argument : Each<Variable>{routine.arguments})
            summary->wanted = lappend(summary->wanted, bms_copy(argument->wanted));
    });
    if (error != nullptr) report(place, {.kind = "unread", .detail = error});
    return *summary;
}

Datum trigger_arguments(HeapTuple trigger, TupleDesc columns) {
    bool is_null = false;
    const Datum packed = heap_getattr(trigger, Anum_pg_trigger_tgargs, columns, &is_null);
    const char* argument = VARDATA_ANY(DatumGetByteaPP(packed));
    int count = reinterpret_cast<Form_pg_trigger>(GETSTRUCT(trigger))->tgnargs;
    auto* values = static_cast<Datum*>(palloc(sizeof(Datum) * count));
    for (int i = 0; i < count; i++, argument += strlen(argument) + 1)
        values[i] = CStringGetTextDatum(argument);
    int lower_bound = 0;
    return PointerGetDatum(construct_md_array(values, nullptr, 1, &count, &lower_bound, TEXTOID, -1,
                                              false, TYPALIGN_INT));
}

QueryEnvironment* transition_tables(HeapTuple trigger, TupleDesc columns, Oid rel) {
    QueryEnvironment* tables = create_queryEnv();
    for (int column = Anum_pg_trigger_tgoldtable; column <= Anum_pg_trigger_tgnewtable; column++) {
        char* name = SPI_getvalue(trigger, columns, column);
        const EphemeralNamedRelationData table{
            .md = {.name = name, .reliddesc = rel, .enrtype = ENR_NAMED_TUPLESTORE}};
        if (name != nullptr) register_ENR(tables, shallow_copy(&table));
    }
    return tables;
}

}  // namespace

List* follow_statement(Place& place, const Names& names, const char* sql, RawParseMode mode,
                       Node** first_value) {
    List* columns = NIL;
    place.statement = sql;
    const ErrorData* error = attempt([&] {
        for (const auto* statement : Each<RawStmt>{raw_parser(sql, mode)}) {
            if (follow_made_table(place, names, statement->stmt)) continue;
            Query* query = analyze(place, names, statement->stmt);
            if (query == nullptr) continue;
            columns = follow_query(place, query);
            if (first_value != nullptr && query->rtable == NIL && query->targetList != NIL)
                *first_value = as_node(linitial_node(TargetEntry, query->targetList)->expr);
        }
    });
    if (error != nullptr) report(place, {.kind = "unread", .detail = error->message});
    return columns;
}

void check_result(const Routine& routine, List* columns, bool must_match) {
    List* targets = list_length(columns) > 1 ? routine.result->fields : list_make1(routine.result);
    for (int i = 0; i < Min(list_length(columns), list_length(targets)); i++) {
        const Term& value = *static_cast<Term*>(list_nth(columns, i));
        const Term& target = static_cast<Variable*>(list_nth(targets, i))->term;
        if ((!value.is_retyped() && !target.is_retyped()) || value.type == UNKNOWNOID ||
            !OidIsValid(target.type) || get_typtype(target.type) == TYPTYPE_PSEUDO ||
            type_is_rowtype(target.type))
            continue;
        if (must_match ? value.type != target.type
                       : !can_coerce_type(1, &value.type, &target.type, COERCION_ASSIGNMENT))
            report_type_error(routine.place, value, target,
                              psprintf("it returns %s in place of %s", format_type_be(value.type),
                                       format_type_be(target.type)));
    }
}

void return_columns(Routine& routine, List* columns) {
    if (columns == NIL) return;
    Place& place = routine.place;
    Variable& result = *routine.result;
    const Term& first = *static_cast<Term*>(linitial(columns));
    const bool was_conditional = place.is_conditional;
    place.is_conditional = true;  // any of several statements may return
    if (result.fields != NIL && !(list_length(columns) == 1 && type_is_rowtype(first.type)))
        assign_row(place, result, columns);
    else if (result.term.type != VOIDOID)
        assign(place, result, first);
    place.is_conditional = was_conditional;
}

Term follow_call(Place& caller, Oid function, List* arguments, Term result) {
    if (const Oid extension = getExtensionOfObject(ProcedureRelationId, function)) {
        result.is_generated = strcmp(get_extension_name(extension), "snowflake") == 0;
        return result;
    }
    Place place{.run = caller.run, .catalog = ProcedureRelationId, .object = function};
    uint32 hash = 0;
    for (int i = 0; i < list_length(arguments); i++) {
        const auto* term = static_cast<Term*>(list_nth(arguments, i));
        if (term == nullptr ||
            (!term->has_key() && !(term->from_row && type_is_rowtype(term->type))))
            continue;
        hash = hash_combine(hash_combine(hash, i + 1), bms_hash_value(term->sources));
        if (term->from_row && !caller.is_guarded) place.trigger = caller.trigger;
    }
    const Summary& summary = summarize(place, nullptr, hash != 0 ? arguments : NIL, hash);
    for (int i = 0; i < Min(list_length(arguments), list_length(summary.wanted)); i++) {
        const auto* term = static_cast<Term*>(list_nth(arguments, i));
        auto* wanted = static_cast<Bitmapset*>(list_nth(summary.wanted, i));
        if (term != nullptr && wanted != nullptr && !term->has_key())
            meet(caller, {.sources = wanted}, *term);
    }
    if (summary.result == nullptr) return result;
    absorb(result, *summary.result);
    result.literal = summary.result->literal;
    result.fallback = summary.result->fallback;
    result.piece = summary.result->piece;
    result.narrowed_to = summary.result->narrowed_to;
    if (result.has_key() || type_is_rowtype(result.type)) return result;
    const char* label = psprintf("the result of %s()", get_func_name(function));
    return make_variable(*caller.run, "", label, result)->term;
}

void follow_routine(Run& run, Oid function) {
    summarize({.run = &run, .catalog = ProcedureRelationId, .object = function}, nullptr, NIL, 0);
}

void follow_trigger_function(Run& run, HeapTuple trigger, TupleDesc columns) {
    const auto* row = reinterpret_cast<Form_pg_trigger>(GETSTRUCT(trigger));
    const Firing firing{row->tgrelid, row->tgtype, NameStr(row->tgname),
                        trigger_arguments(trigger, columns),
                        transition_tables(trigger, columns, row->tgrelid)};
    const Place place{
        .run = &run,
        .catalog = ProcedureRelationId,
        .object = row->tgfoid,
        .trigger = row->oid,
        .fills_new_row = TRIGGER_FOR_BEFORE(row->tgtype) && TRIGGER_FOR_INSERT(row->tgtype)};
    summarize(place, &firing, NIL, 0);
}

}  // namespace snowflake::flow
