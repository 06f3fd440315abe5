// Reads a column in a trigger, which must go on working if that column is renamed or dropped.
#include "pg/base/compat.h"

// The named field of a row; NULL unless it has one whose base type is the third argument's.
SNOWFLAKE_FUNCTION(snowflake_field_of) {
    if (PG_ARGISNULL(0) || PG_ARGISNULL(1)) PG_RETURN_NULL();
    HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
    TupleDesc columns =
        lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
    const int column = SPI_fnumber(columns, NameStr(*PG_GETARG_NAME(1)));
    const bool fits = column > 0 && getBaseType(TupleDescAttr(columns, column - 1)->atttypid) ==
                                        get_fn_expr_argtype(fcinfo->flinfo, 2);
    ReleaseTupleDesc(columns);
    if (!fits) PG_RETURN_NULL();
    return GetAttributeByNum(row, static_cast<AttrNumber>(column), &fcinfo->isnull);
}
