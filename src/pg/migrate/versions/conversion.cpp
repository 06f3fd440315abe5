#include <algorithm>

#include "pg/migrate/versions/conversion.h"

#include "pg/migrate/attempt.h"

namespace snowflake {
namespace {

struct Step {
    ExprState* condition;
    ProjectionInfo* values;
};

struct Check {
    const char* name;
    ExprState* condition;
};

[[noreturn]] void refuse_query(Relation source) {
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("the query does not read the rows of \"%s\"", RelationGetRelationName(source)),
            errhint("Call snowflake_migrate_online() again."));
    pg_unreachable();
}

bool is_plain(const Query* query) {
    return query->commandType == CMD_SELECT && list_length(query->rtable) == 1 && !query->hasAggs &&
           !query->hasWindowFuncs && !query->hasTargetSRFs && !query->hasSubLinks &&
           query->cteList == NIL && query->groupClause == NIL && query->distinctClause == NIL &&
           query->sortClause == NIL && query->rowMarks == NIL;
}

[[noreturn]] void refuse_types(Relation target) {
    ereport(
        ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
        errmsg("the rows do not have the column types of \"%s\"", RelationGetRelationName(target)));
    pg_unreachable();
}

bool reads_any(Node* expression, const Bitmapset* columns) {
    Bitmapset* read = nullptr;
    pull_varattnos(expression, 1, &read);
    for (int member = -1; (member = bms_next_member(read, member)) >= 0;) {
        const int column = member + FirstLowInvalidHeapAttributeNumber;
        if (column == 0 || (column > 0 && bms_is_member(column, columns))) return true;
    }
    return false;
}

// A query that only picks among its subquery's values needs no step of its own.
Query* merged_with_subquery(Query* query) {
    const Query* inner = linitial_node(RangeTblEntry, query->rtable)->subquery;
    if (inner == nullptr || !is_plain(inner) || query->jointree->quals != nullptr) return query;
    List* picked = NIL;
    for (const auto* entry : Each<TargetEntry>{query->targetList}) {
        if (IsA(entry->expr, Var) && castNode(Var, entry->expr)->varattno > 0)
            picked = lappend(picked,
                             list_nth(inner->targetList, castNode(Var, entry->expr)->varattno - 1));
        else if (!contain_var_clause(as_node(entry->expr)))
            picked = lappend(picked, shallow_copy(entry));
        else
            return query;
    }
    Query* merged = shallow_copy(inner);
    merged->targetList = picked;
    return merged;
}

}  // namespace

void require_types(TupleDesc given, Relation target) {
    TupleDesc wanted = RelationGetDescr(target);
    bool same = given->natts == wanted->natts;
    for (int i = 0; same && i < wanted->natts; i++)
        same = TupleDescAttr(wanted, i)->attisdropped ||
               TupleDescAttr(wanted, i)->atttypid == TupleDescAttr(given, i)->atttypid;
    if (!same) refuse_types(target);
}

Expr* column_value(TupleDesc columns, int index) {
    const Form_pg_attribute column = TupleDescAttr(columns, index);
    if (column->attisdropped) return as_expr(makeNullConst(INT4OID, -1, InvalidOid));
    return as_expr(
        makeVar(1, column->attnum, column->atttypid, column->atttypmod, column->attcollation, 0));
}

List* cast_to_columns(const List* values, Relation table, CoercionContext context) {
    TupleDesc columns = RelationGetDescr(table);
    if (list_length(values) != columns->natts) refuse_types(table);
    List* cast = NIL;
    for (int i = 0; i < columns->natts; i++) {
        const Form_pg_attribute column = TupleDescAttr(columns, i);
        Node* value = as_node(list_nth(values, i));
        if (column->attisdropped) {
            value = as_node(column_value(columns, i));
        } else {
            value = coerce_to_target_type(nullptr, value, exprType(value), column->atttypid,
                                          column->atttypmod, context, COERCE_IMPLICIT_CAST, -1);
            if (value == nullptr) refuse_types(table);
            assign_expr_collations(nullptr, value);
        }
        cast = lappend(cast, value);
    }
    return cast;
}

Conversion* Conversion::open(Oid table, TupleDesc columns, Relation target) {
    EState* state = CreateExecutorState();
    MakePerTupleExprContext(state);
    MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);
    const Conversion self{state,
                          ExecAllocTableSlot(&state->es_tupleTable, columns, &TTSOpsHeapTuple),
                          table, NIL, target};
    Conversion* opened = shallow_copy(&self);
    MemoryContextSwitchTo(caller);
    return opened;
}

void Conversion::close() {
    ExecResetTupleTable(state->es_tupleTable, false);
    FreeExecutorState(state);
}

TupleDesc Conversion::add_step(List* expressions, Node* condition) {
    MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);
    List* targets = NIL;
    for (auto* expression : Each<Expr>{expressions}) {
        const auto number = static_cast<AttrNumber>(list_length(targets) + 1);
        targets = lappend(targets,
                          makeTargetEntry(expression_planner(expression), number, nullptr, false));
    }
    TupleTableSlot* result = ExecAllocTableSlot(
        &state->es_tupleTable, BlessTupleDesc(ExecTypeFromTL(targets)), &TTSOpsVirtual);
    const Step step{condition != nullptr ? ExecPrepareQual(list_make1(condition), state) : nullptr,
                    ExecBuildProjectionInfo(targets, state->es_per_tuple_exprcontext, result,
                                            nullptr, nullptr)};
    steps = lappend(steps, shallow_copy(&step));
    MemoryContextSwitchTo(caller);
    return result->tts_tupleDescriptor;
}

void Conversion::use_values(List* expressions) {
    require_types(add_step(expressions, nullptr), target);
}

// A query names its table, and a rename can give that name to another.
void Conversion::use_query(Query* query, Relation source) {
    if (is_plain(query)) query = merged_with_subquery(query);
    List* levels = NIL;
    for (Query* level = query; level != nullptr;) {
        if (!is_plain(level)) refuse_query(source);
        const RangeTblEntry* from = linitial_node(RangeTblEntry, level->rtable);
        if (from->rtekind != RTE_SUBQUERY &&
            (from->rtekind != RTE_RELATION || from->relid != RelationGetRelid(source)))
            refuse_query(source);
        levels = lcons(level, levels);
        level = from->subquery;
    }
    for (const auto* level : Each<Query>{levels}) {
        List* values = NIL;
        for (const auto* entry : Each<TargetEntry>{level->targetList})
            values = lappend(values, entry->expr);
        if (level == query) values = list_copy_tail(values, 1);
        Node* condition = level->jointree->quals;
        if (steps == NIL) {
            values = reinterpret_cast<List*>(expand_virtual_columns(as_node(values), source));
            condition = expand_virtual_columns(condition, source);
        }
        TupleDesc result = add_step(values, condition);
        if (level == query) require_types(result, target);
    }
}

void Conversion::add_checks(const Bitmapset* columns) {
    const TupleConstr* constraints = RelationGetDescr(target)->constr;
    MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);
    for (int i = 0; constraints != nullptr && i < constraints->num_check; i++) {
        const ConstrCheck& stored = constraints->check[i];
        Node* condition = expand_virtual_columns(as_node(stringToNode(stored.ccbin)), target);
        if (!stored.ccvalid || (columns != nullptr && !reads_any(condition, columns))) continue;
        const Check check{pstrdup(stored.ccname), ExecPrepareExpr(as_expr(condition), state)};
        checks = lappend(checks, shallow_copy(&check));
    }
    MemoryContextSwitchTo(caller);
}

TupleTableSlot* Conversion::run_steps(const Version& version) {
    ExprContext* context = state->es_per_tuple_exprcontext;
    TupleTableSlot* row = ExecStoreHeapTuple(const_cast<HeapTuple>(&version.row), input, false);
    row->tts_tableOid = table;
    for (const auto* step : Each<Step>{steps}) {
        context->ecxt_scantuple = row;
        if (!ExecQual(step->condition, context))
            ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION), errmsg("a row cannot be left out"));
        row = ExecProject(step->values);
    }
    return row;
}

void Conversion::check(TupleTableSlot* row) {
    TupleDesc columns = RelationGetDescr(target);
    for (int i = 0; i < columns->natts; i++) {
        if (row->tts_isnull[i] && stores_no_null(columns, i))
            ereport(
                ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                errmsg("column \"%s\" would be null", NameStr(TupleDescAttr(columns, i)->attname)));
    }
    state->es_per_tuple_exprcontext->ecxt_scantuple = row;
    row->tts_tableOid = RelationGetRelid(target);
    for (const auto* check : Each<Check>{checks}) {
        if (!ExecCheck(check->condition, state->es_per_tuple_exprcontext))
            ereport(ERROR, errcode(ERRCODE_CHECK_VIOLATION),
                    errmsg("check constraint \"%s\" of relation \"%s\" is violated by some row",
                           check->name, RelationGetRelationName(target)));
    }
}

// As heap_form_tuple(), but a row of usual size takes no allocation, which is much of its cost.
HeapTuple Conversion::form_row(const TupleTableSlot* values) {
    TupleDesc columns = RelationGetDescr(target);
    bool* nulls = values->tts_isnull;
    const bool has_null = std::find(nulls, nulls + columns->natts, true) != nulls + columns->natts;
    const Size start = MAXALIGN(SizeofHeapTupleHeader + (has_null ? BITMAPLEN(columns->natts) : 0));
    const Size bytes = heap_compute_data_size(columns, values->tts_values, nulls);
    if (start + bytes > sizeof room) return heap_form_tuple(columns, values->tts_values, nulls);
    auto* header = static_cast<HeapTupleHeader>(memset(room.data, 0, start + bytes));
    HeapTupleHeaderSetNatts(header, columns->natts);
    header->t_hoff = static_cast<uint8>(start);
    heap_fill_tuple(columns, values->tts_values, nulls, room.data + start, bytes,
                    &header->t_infomask, has_null ? header->t_bits : nullptr);
    formed = {static_cast<uint32>(start + bytes), {}, InvalidOid, header};
    return &formed;
}

// A past version's TOAST values are fetched here, since VACUUM may have just taken them.
HeapTuple Conversion::convert(const Version& version, const char** error) {
    MemoryContextReset(memory());
    MemoryContext caller = MemoryContextSwitchTo(memory());
    TupleDesc columns = RelationGetDescr(target);
    HeapTuple row = nullptr;
    const auto form = [&] {
        TupleTableSlot* values = run_steps(version);
        if (version.fate == Fate::kLive) check(values);
        row = form_row(values);
        if (version.fate == Fate::kPast && HeapTupleHasExternal(row))
            row = toast_flatten_tuple(row, columns);
    };
    if (version.fate == Fate::kLive) {
        form();
    } else if (const ErrorData* failure = attempt(form, /*keep=*/true)) {
        *error = failure->message;
        row = nullptr;
    }
    MemoryContextSwitchTo(caller);
    return row;
}

}  // namespace snowflake
