#include "pg/planner/layout_check/forgotten.h"

#include "pg/base/catalog.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

const Mistake* first_mistake(List* functions, List* columns) {
    for (const auto* column : Each<IdColumn>{columns}) {
        for (int i = 0; i < list_length(functions); ++i) {
            const Mistake mistake{list_nth_oid(functions, i), *column};
            if (is_wrong_for(mistake.function, column->held->layout)) return shallow_copy(&mistake);
        }
    }
    return nullptr;
}

bool visit(Node* node, void* context);

// Each method returns whether it found a mistake.
struct Check {
    bool guess;
    const Level* level = nullptr;
    const Mistake* mistake = nullptr;

    bool meet(List* functions, List* columns) {
        mistake = first_mistake(functions, columns);
        return mistake != nullptr;
    }

    bool in_pair(void* left_value, void* right_value) {
        const Sources left = sources_of(level, left_value, guess);
        if (left.columns == NIL && left.functions == NIL) return false;
        const Sources right = sources_of(level, right_value, guess);
        return meet(left.functions, right.columns) || meet(right.functions, left.columns);
    }

    bool in_operands(List* operands) {
        return list_length(operands) == 2 && in_pair(linitial(operands), lsecond(operands));
    }

    bool in_rows(const RowCompareExpr* rows) {
        for (int i = 0; i < list_length(rows->largs); ++i) {
            if (in_pair(list_nth(rows->largs, i), list_nth(rows->rargs, i))) return true;
        }
        return false;
    }

    // Looks at the node itself, and not at its parts.
    bool in_node(Node* node) {
        if (const auto* call = NODE_AS(FuncExpr, node)) {
            return is_decoder(call->funcid) &&
                   meet(list_make1_oid(call->funcid), sources_of(level, call->args, guess).columns);
        }
        if (IsA(node, OpExpr) || IsA(node, DistinctExpr)) {
            const auto* operation = reinterpret_cast<OpExpr*>(node);
            return operation->opresulttype == BOOLOID && in_operands(operation->args);
        }
        if (const auto* any = NODE_AS(ScalarArrayOpExpr, node)) return in_operands(any->args);
        const auto* rows = NODE_AS(RowCompareExpr, node);
        return rows != nullptr && in_rows(rows);
    }

    bool in_sublink(const SubLink* link) {
        const Level* around = level;
        const Level testing{level->query, level->outer, NODE_AS(Query, link->subselect)};
        level = &testing;
        const bool found = visit(link->testexpr, this);
        level = around;
        return found || visit(link->subselect, this);
    }

    bool in_written(WrittenRow row) {
        for (auto* target : Each<TargetEntry>{row.targets}) {
            if (target->resjunk) continue;
            const int number = target->resno <= list_length(row.columns)
                                   ? list_nth_int(row.columns, target->resno - 1)
                                   : target->resno;
            Var* column = makeVar(level->query->resultRelation, static_cast<AttrNumber>(number),
                                  INT8OID, -1, InvalidOid, 0);
            List* columns = sources_of(level, column, guess).columns;
            if (columns != NIL && meet(sources_of(level, target, guess).functions, columns))
                return true;
        }
        return false;
    }

    bool in_writes(const Query* query, List* updated_columns) {
        if (query->resultRelation == 0) return false;
        for (const auto* row : Each<WrittenRow>{merged_rows(query)}) {
            if (in_written(*row)) return true;
        }
        if (query->onConflict != nullptr && in_written({query->onConflict->onConflictSet}))
            return true;
        return (query->commandType == CMD_INSERT || query->commandType == CMD_UPDATE) &&
               in_written({query->targetList, updated_columns});
    }

    bool in_query(Query* query, List* updated_columns) {
        const Level inner{query, level};
        level = &inner;
        const bool found = in_writes(query, updated_columns) ||
                           query_tree_walker(query, as_walker(visit), this, QTW_IGNORE_JOINALIASES);
        level = inner.outer;
        return found;
    }
};

bool visit(Node* node, void* context) {
    if (node == nullptr) return false;
    auto* check = static_cast<Check*>(context);
    if (auto* query = NODE_AS(Query, node)) return check->in_query(query, NIL);
    if (const auto* link = NODE_AS(SubLink, node)) return check->in_sublink(link);
    return check->in_node(node) || expression_tree_walker(node, as_walker(visit), context);
}

bool is_sql_function(Oid function) {
    return GetSysCacheOid1(PROCOID, Anum_pg_proc_prolang, ObjectIdGetDatum(function)) ==
           SQLlanguageId;
}

bool note_calls(Node* node, void* context) {
    if (node == nullptr || IsA(node, Var) || IsA(node, Const)) return false;
    if (auto* query = NODE_AS(Query, node))
        return query_tree_walker(query, as_walker(note_calls), context, QTW_IGNORE_JOINALIASES);
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && call->funcid >= FirstNormalObjectId) {
        auto* made = static_cast<CallsMade*>(context);
        load_catalog();
        if (is_bare(call, false)) {
            made->bare = true;
        } else if (!made->own) {
            made->own = is_sql_function(call->funcid);
        }
    }
    return expression_tree_walker(node, as_walker(note_calls), context);
}

const char* example_call(const Mistake& mistake) {
    const char* layout = quote_literal_cstr(layout_name(mistake.column.held->layout));
    const char* name = get_func_name(mistake.function);
    if (mistake.function == catalog().nextval[0]) return psprintf("%s(%s)", name, layout);
    if (!is_decoder(mistake.function)) return psprintf("%s(..., %s)", name, layout);
    const char* column = get_attname(mistake.column.table, mistake.column.number, false);
    return psprintf("%s(%s, %s)", name, quote_identifier(column), layout);
}

const char* origin_of(const IdColumn& column) {
    const HeldLayout& held = *column.held;
    const char* key = get_attname(held.table, held.column, true);
    const char* table = get_rel_name(held.table);
    if (key == nullptr || table == nullptr ||
        (held.table == column.table && held.column == column.number)) {
        return "The column's default generates IDs";
    }
    return psprintf("The column holds IDs of column \"%s\" of relation \"%s\", which are", key,
                    table);
}

}  // namespace

CallsMade calls_made(Query* query) {
    CallsMade made{};
    note_calls(as_node(query), &made);
    return made;
}

const Mistake* find_mistake(Query* query) {
    Check check{false};
    check.in_query(query, NIL);
    return check.mistake;
}

const Mistake* find_mistake(PlannerInfo* root, bool guess) {
    Check check{guess, level_of(root->parent_root)};
    check.in_query(root->parse, root->update_colnos);
    return check.mistake;
}

const Mistake* find_mistake(Oid table, AttrNumber column, Node* value, bool guess) {
    IdColumn target{table, column, held_layout(table, column)};
    if (target.held == nullptr) return nullptr;
    const Level level{makeNode(Query), nullptr};
    return first_mistake(sources_of(&level, value, guess).functions, list_make1(&target));
}

void report_mistake(int level, const Mistake& mistake) {
    const IdColumn& column = mistake.column;
    const char* origin = origin_of(column);
    const char* example = example_call(mistake);
    ereport(level, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
            errmsg("%s needs the layout of column \"%s\" of relation \"%s\"",
                   get_func_name(mistake.function), get_attname(column.table, column.number, false),
                   get_rel_name(column.table)),
            errdetail("%s in layout \"%s\", which reads differently from \"default\".", origin,
                      layout_name(column.held->layout)),
            errhint("Write %s.", example));
}

}  // namespace snowflake
