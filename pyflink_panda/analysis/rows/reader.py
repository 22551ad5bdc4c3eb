"""Reads whether a pandas UDF works row by row, by following its batches through the user's code."""

import ast
import builtins
import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType
from typing import Any

from pyflink_panda.analysis.code.reach import Body, default_values, free_values, reach
from pyflink_panda.analysis.code.syntax import definition_of, last_name
from pyflink_panda.analysis.rows import operations
from pyflink_panda.analysis.rows.names import (
    attribute_of,
    imported,
    is_a_model,
    is_users_function,
    library_name,
)
from pyflink_panda.analysis.rows.operations import MODEL_METHODS, BatchArguments, names
from pyflink_panda.analysis.rows.values import (
    UNKNOWN,
    Accessor,
    AcrossRowsError,
    Batch,
    Bundle,
    Dtype,
    Filling,
    LocalFunction,
    Marker,
    Plain,
    Rows,
    Shape,
    ShownDtypeError,
    Value,
    any_of,
    cell_of,
    constant,
    either,
    is_plain,
    known,
    listed,
    merged,
    plain,
    require,
    require_steady,
)

Variables = dict[str, Value]

_MOST_STEPS, _MOST_NESTED_CALLS = 20_000, 12
_WITHOUT_A_RESULT = names("sleep print debug info warning error inc mark_event")
_OF_TEXT = frozenset(name for name in dir(str) if not name.startswith("_"))
_READING = (
    _OF_TEXT
    | MODEL_METHODS
    | names(
        "get keys values items match fullmatch search sub findall strftime bisect bisect_left bisect_right"
    )
)
_PURE_PACKAGES = names("builtins math re json datetime unicodedata hashlib numpy pandas")
_CHANGING = names("next setattr delattr put place putmask copyto shuffle")
_STACKING = ("array", "asarray", "vstack", "stack")
_USED_UP = names("iter map filter zip enumerate reversed open defaultdict count cycle chain islice")
_MAKING_TEXT = names("str repr format dumps")
_STEADY_RESULTS = (_OF_TEXT - names("count find rfind index rindex")) | names(
    "str repr float bool dumps sub hexdigest strftime isoformat"
)
_ONLY_FLOATS = re.compile(r"([^{]|\{\w*:[^}]*[fe%]\})*")
_IS_EMPTY = re.compile(r"\w+\.empty|len\(\w+\) == 0|not len\(\w+\)|\w+\.size == 0")


def looks_across_rows(per_record: Sequence[Callable[..., Any]], reached: Sequence[Body] = ()) -> bool:
    """Whether a result may depend on other rows, were these functions given batches.

    `reached` is the user's code that they can run, in which the methods of unseen objects are looked up.
    """
    return not all(_goes_by_row(function, _columns(function), reached) for function in per_record)


def may_look_across_rows(per_record: Sequence[Callable[..., Any]], reached: Sequence[Body] = ()) -> bool:
    """Whether a result may depend on other rows for some kinds of arguments: times, integers or frames."""
    return not all(
        _goes_by_row(function, [Batch(shape, Dtype.VARIES) for _ in _columns(function)], reached)
        for function in per_record
        for shape in (Shape.COLUMN_OR_TABLE, Shape.TABLE)
    )


def looks_across_rows_given(function: Callable[..., Any], arguments: Sequence[Value]) -> bool:
    """Whether the kinds of a pandas UDF's real arguments reveal what its code alone does not.

    It may make text of times, or of integers, which a NULL turns to floats. Or it may get a frame where it
    could get a column.
    """
    reached = reach([function]).bodies
    return _goes_by_row(function, _columns(function), reached) and not _goes_by_row(
        function, arguments, reached
    )


def _goes_by_row(function: Callable[..., Any], arguments: Sequence[Value], reached: Sequence[Body]) -> bool:
    reader = _Reader(reached)
    try:
        result = reader.call(constant(function), BatchArguments(list(arguments), {}, reader.on_a_row))
    except Exception:  # Besides the reader's own objections, the user's objects may raise when compared.
        return False
    return isinstance(result, Batch) and not result.mask


def _columns(function: Callable[..., Any]) -> list[Value]:
    return [Batch(Shape.COLUMN_OR_TABLE, may_be_time=False) for _ in range(_column_count(function))]


def _column_count(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A native function may have no signature.
        return 1
    named = sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)
    required = sum(
        each.kind <= each.POSITIONAL_OR_KEYWORD and each.default is each.empty for each in parameters
    )
    has_any_number = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    return named + 2 if has_any_number else max(required, 1)


@dataclass
class _Frame:
    """One call of a function. `exits` are the variables at each `break` and `continue` of its loop."""

    variables: Variables
    outer: dict[str, Any]
    depth: int
    results: list[Value] = field(default_factory=list)
    exits: list[Variables] = field(default_factory=list)
    may_break: bool = True

    def resume(self, branches: Sequence[Variables]) -> bool:
        """Goes on from the end of any of these branches, and tells whether there is one."""
        joined = {
            name: any_of(branch[name] for branch in branches if name in branch)
            for name in {name for branch in branches for name in branch}
        }
        self.variables.clear()  # In place, since closures see it.
        self.variables.update(joined)
        return bool(branches)


class _Reader:
    """Runs code on stand-ins for values, and raises `AcrossRowsError` where it cannot vouch for a use of one.

    Its depth is the number of loops over rows that it is in. In one, code may do anything with its own row,
    but may neither see a whole batch nor change what the call made outside that loop.
    """

    def __init__(self, reached: Sequence[Body]) -> None:
        self._reached = reached
        self._depth = self._steps = self._batch_uses = 0
        self._frames: list[_Frame] = []

    @property
    def _frame(self) -> _Frame:
        return self._frames[-1]

    def on_a_row(self, function: Value, given: BatchArguments) -> Plain:
        merged(given.values)
        with self._for_each_row():
            return plain(self.call(function, given))

    def call(self, callee: Value, given: BatchArguments, name: str = "") -> Value:
        if isinstance(callee, LocalFunction):
            return self._enter(callee, given)
        callee = plain(callee)
        target = callee.known
        if isinstance(target, functools.partial):
            named = {key: constant(value) for key, value in target.keywords.items()} | given.named
            given = BatchArguments([*map(constant, target.args), *given.positional], named, given.on_a_row)
            return self.call(constant(target.func), given)
        if isinstance(target, MethodType) and is_users_function(target.__func__):
            return self._follow(target.__func__, _bound(constant(target.__self__), given))
        if is_users_function(target):
            return self._follow(target, given)
        if is_users_function(own := inspect.getattr_static(type(target), "__call__", None)):
            return self._follow(own, _bound(callee, given))
        package, name = library_name(callee, name)
        match package, name, given.values:
            case "pandas", "DataFrame", [] if not self._depth:  # Its columns are yet to be assigned.
                return Batch(Shape.TABLE, may_be_time=False)
            case "builtins", "map", [mapper, Bundle() as columns] if not is_plain(columns):
                items = [
                    self.call(mapper, BatchArguments([each], {}, self.on_a_row)) for each in columns.items
                ]
                return replace(columns, items=items)
        if all(is_plain(each) or isinstance(each, LocalFunction) for each in given.values):
            if name == "vectorize" and "otypes" in given.named and given.positional:
                return Plain(path="numpy.vectorized", made_at=self._depth, known=given.positional[0])
            return self._plain_call(callee, package, name, given)
        if callee.path == "numpy.vectorized":
            batch = operations.combined(given.values)
            result = given.mapped(target, *(cell_of(batch) for _ in given.values))
            return replace(batch, may_be_time=result.may_be_time)
        if name in _WITHOUT_A_RESULT or (package, name) == ("select", "select"):
            return Plain()
        if is_a_model(target, name) and not callee.path:
            return operations.scored(name, given)
        if isinstance(target, MethodType) and name in MODEL_METHODS:
            return operations.scored(name, given)
        return operations.function(package, name, callee, given)

    def _plain_call(self, callee: Plain, package: str, name: str, given: BatchArguments) -> Plain:
        """Reads a call of unseen code that gets no batch."""
        parts = [
            self.on_a_row(each, replace(given, positional=[Plain()], named={}))
            if isinstance(each, LocalFunction)
            else plain(each)
            for each in given.values
        ]
        arguments = merged(parts)
        require(name not in ("locals", "vars", "eval", "exec"))
        require(not self._is_outer(callee) or name in _READING)
        is_pure = package in _PURE_PACKAGES and name not in _CHANGING and "out" not in given.named
        require(not self._is_outer(arguments) or is_pure or name in _READING)
        if name in _MAKING_TEXT:
            require_steady(arguments.dtype)
        dtype = max(arguments.dtype, callee.dtype, Dtype.MAY_BE_INTEGER)
        if name in _STEADY_RESULTS:
            dtype = Dtype.STEADY
        elif name not in ("abs", "min", "max", "sum", "round"):
            dtype = Dtype.MAY_BE_INTEGER
        made_at = merged([callee, arguments, Plain(made_at=self._depth)]).made_at
        is_new = name in _STEADY_RESULTS or name in ("int", "len")
        return Plain(
            made_at=None if is_new else made_at,
            dtype=dtype,
            is_used_up=name in _USED_UP and bool(package),
            may_be_time=callee.may_be_time if name == "replace" else not is_new,
        )

    def _follow(self, function: FunctionType, given: BatchArguments) -> Value:
        """Reads a call of the user's function. One that gets no batch need not be understood."""
        node = definition_of(function.__code__)
        try:
            if not isinstance(node, ast.FunctionDef | ast.Lambda):
                raise AcrossRowsError
            defaults: Variables = {name: constant(each) for name, each in default_values(function).items()}
            return self._enter(
                LocalFunction(node, {}, function.__globals__ | free_values(function), defaults), given
            )
        except ShownDtypeError:
            raise
        except AcrossRowsError:
            require(not self._is_outer(merged(given.values)))
            return Plain(
                made_at=self._depth,
                dtype=Dtype.MAY_BE_INTEGER,
                is_used_up=inspect.isgeneratorfunction(function),
            )

    def _enter(self, function: LocalFunction, given: BatchArguments) -> Value:
        require(len(self._frames) < _MOST_NESTED_CALLS)
        parameters = function.node.args
        ordered = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        own = {*ordered, *(each.arg for each in parameters.kwonlyargs)}
        variables = function.variables | dict.fromkeys(own, Plain()) | function.defaults
        variables |= dict(zip(ordered, given.positional, strict=False))
        variables |= {name: value for name, value in given.named.items() if name in own}
        if parameters.vararg:
            variables[parameters.vararg.arg] = Bundle(given.positional[len(ordered) :], self._depth)
        if parameters.kwarg:
            others = [value for name, value in given.named.items() if name not in own]
            variables[parameters.kwarg.arg] = Bundle(others, self._depth, is_exact=False, is_dict=True)
        self._frames.append(frame := _Frame(variables, function.outer, self._depth))
        try:
            if isinstance(function.node, ast.Lambda):
                return self._value(function.node.body)
            self._run(function.node.body)
            return any_of(frame.results)
        finally:
            self._frames.pop()

    @contextlib.contextmanager
    def _for_each_row(self) -> Iterator[None]:
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def _is_outer(self, value: Plain | Bundle) -> bool:
        """Whether the call made the value outside the present loop over rows, so that all rows share it."""
        return value.made_at is not None and value.made_at < self._depth

    def _run(self, statements: Sequence[ast.stmt]) -> bool:
        """Reads statements, and tells whether the code may go on after them."""
        return all(map(self._statement, statements))

    def _branch(self, start: Variables, statements: Sequence[ast.stmt]) -> list[Variables]:
        self._frame.resume([start])
        return [dict(self._frame.variables)] if self._run(statements) else []

    def _statement(self, node: ast.stmt) -> bool:
        frame = self._frame
        match node:
            case ast.Expr(value=value):
                self._value(value)
            case ast.Assign(targets=targets, value=value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target=target, op=operator, value=value):
                before = self._value(target)
                require(not (isinstance(before, Bundle) and self._is_outer(before)))
                self._assign(target, self._binary(operator, before, self._value(value)))
            case ast.Return(value=value):
                require(self._depth == frame.depth)
                frame.results.append(self._value(value) if value else Plain())
                return False
            case ast.Raise():
                return False
            case ast.If(test=test, body=body, orelse=otherwise):
                return self._if(test, body, otherwise)
            case ast.For() | ast.While():
                return self._loop(node)
            case ast.Break() | ast.Continue():
                require(frame.may_break or isinstance(node, ast.Continue))
                frame.exits.append(dict(frame.variables))
                return False
            case ast.Try():
                return self._try(node)
            case ast.With(items=items, body=body):
                uses = self._batch_uses
                for item in items:
                    manager = plain(self._value(item.context_expr))
                    if item.optional_vars:
                        self._assign(item.optional_vars, merged([manager]))
                goes_on = self._run(body)
                suppresses = any("suppress" in ast.unparse(item) for item in items)
                require(not suppresses or (self._batch_uses == uses and self._depth == frame.depth))
                return goes_on
            case ast.FunctionDef(name=name, decorator_list=[]):
                frame.variables[name] = self._closure(node)
            case ast.Import() | ast.ImportFrom():
                frame.variables.update(imported(node))
            case ast.Assert(test=test):
                plain(self._value(test))
            case _:
                require(isinstance(node, ast.Pass | ast.Global | ast.AnnAssign))
        return True

    def _if(self, test: ast.expr, body: list[ast.stmt], otherwise: list[ast.stmt]) -> bool:
        variables = self._frame.variables
        tested = [variables.get(each.id) for each in ast.walk(test) if isinstance(each, ast.Name)]
        is_whole = any(isinstance(each, Batch) and not each.mask for each in tested)
        if is_whole and _IS_EMPTY.fullmatch(ast.unparse(test)):  # Flink sends no empty batch.
            return self._run(otherwise)
        plain(self._value(test))
        start = dict(variables)
        return self._frame.resume([*self._branch(start, body), *self._branch(start, otherwise)])

    def _try(self, node: ast.Try) -> bool:
        """An error in one row would send the whole batch to a handler."""
        frame, uses = self._frame, self._batch_uses
        failures, goes_on = [], True
        for statement in node.body:
            failures.append(dict(frame.variables))
            if not (goes_on := self._statement(statement)):
                break
            if not isinstance(statement, ast.Expr | ast.Assign):
                failures.append(_without_lists(frame.variables))
        only_raises = all(isinstance(handler.body[-1], ast.Raise) for handler in node.handlers)
        require(only_raises or self._depth or self._batch_uses == uses)
        ends = self._branch(dict(frame.variables), node.orelse) if goes_on else []
        for handler in node.handlers:
            frame.resume(failures)
            ends += self._branch(frame.variables | {handler.name or "": Plain()}, handler.body)
        frame.resume(ends or failures)
        return self._run(node.finalbody) and bool(ends)

    def _loop(self, node: ast.For | ast.While) -> bool:
        frame = self._frame
        outer = frame.exits, frame.may_break
        source = self._value(node.iter) if isinstance(node, ast.For) else Plain()
        if isinstance(node, ast.For) and isinstance(source, Batch | Rows):
            self._loop_over_rows(node, source)
        else:
            ends = [] if isinstance(source, Bundle) and source.is_exact else [dict(frame.variables)]
            for item in _passes(source):
                frame.exits, frame.may_break = [], True
                if isinstance(node, ast.For):
                    self._assign(node.target, item)
                else:
                    plain(self._value(node.test))
                last = [*self._branch(dict(frame.variables), node.body), *frame.exits]
                ends += last if ends or frame.exits else []
                if not frame.resume(last):
                    break
            frame.resume(ends or [dict(frame.variables)])
        frame.exits, frame.may_break = outer
        return self._run(node.orelse)

    def _loop_over_rows(self, node: ast.For, rows: Batch | Rows) -> None:
        """A pass may read no variable of an earlier pass, and must append once to each list that it fills."""
        frame, inside = self._frame, list(ast.walk(node))
        require(not self._depth)
        assigned = {
            each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        }
        appended = [
            frame.variables.get(last_name(each.value))
            for each in inside
            if isinstance(each, ast.Attribute) and each.attr == "append"
        ]
        for name, value in frame.variables.items():
            if isinstance(value, Bundle) and not value.items and value in appended:
                frame.variables[name] = Filling()
        frame.variables.update(dict.fromkeys(assigned, Marker.CARRIED))
        frame.exits, frame.may_break = [], False
        with self._for_each_row():
            self._assign(node.target, operations.item_of(rows))
            frame.resume([*self._branch(dict(frame.variables), node.body), *frame.exits])
        frame.variables.update(dict.fromkeys(assigned, Marker.CARRIED))
        for name, value in frame.variables.items():
            if isinstance(value, Filling):
                frame.variables[name] = listed(value.item) if value.appends == 1 else Marker.CARRIED

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                self._frame.variables[name] = value
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                is_exact = isinstance(value, Bundle) and value.is_exact and len(value.items) == len(targets)
                for at, each in enumerate(targets):
                    self._assign(
                        each, value.items[at] if isinstance(value, Bundle) and is_exact else _item(value)
                    )
            case ast.Starred(value=inner):
                self._assign(inner, Bundle([value], self._depth, is_exact=False))
            case ast.Subscript(value=holder, slice=key):
                self._store(holder, key, value)
            case ast.Attribute(value=holder, attr=name):
                owner = self._value(holder)
                plain(value)
                require(
                    name in ("name", "columns")
                    if isinstance(owner, Batch)
                    else not self._is_outer(plain(owner))
                )

    def _store(self, holder_node: ast.expr, key_node: ast.expr, value: Value) -> None:
        holder, key = self._value(holder_node), self._value(key_node)
        if not isinstance(holder, Batch | Accessor):
            plain(key)
            self._add(holder, [value])
            return
        place = operations.selection(holder, key, key_node)
        require(isinstance(place, Plain) or not self._depth)
        if isinstance(place, Batch) and isinstance(value, Batch) and not value.mask:
            require(not place.mask or isinstance(holder, Accessor))  # Only `loc` is sure to align the rows.
            place = replace(place, mask="")
        written = (
            operations.combined([place, value], Shape.TABLE) if isinstance(place, Batch) else plain(value)
        )
        batch = holder.batch if isinstance(holder, Accessor) else holder
        dtype = Dtype.VARIES if written.dtype is Dtype.VARIES else batch.dtype
        updated = replace(batch, dtype=dtype, may_be_time=batch.may_be_time or written.may_be_time)
        for name, each in self._frame.variables.items():
            if each is batch and (written.dtype is Dtype.VARIES or written.may_be_time):
                self._frame.variables[name] = updated

    def _add(self, holder: Value, values: list[Value]) -> None:
        if isinstance(holder, Bundle):
            require(not self._is_outer(holder))
            holder.items += values
            holder.is_exact = False
        else:
            require(not self._is_outer(plain(holder)))
            merged(values)

    def _value(self, node: ast.expr) -> Value:
        self._steps += 1
        require(self._steps < _MOST_STEPS)
        match node:
            case ast.Constant(value=value):
                return constant(value)
            case ast.Name(id=name):
                return self._variable(name)
            case ast.Attribute(
                value=ast.Call(func=stack, args=[ast.List() | ast.Tuple() as columns], keywords=[]), attr="T"
            ) if library_name(plain(self._value(stack)), "") in [("numpy", each) for each in _STACKING]:
                stacked = self._value(columns)
                return merged([stacked]) if is_plain(stacked) else operations.combined([stacked], Shape.TABLE)
            case ast.Attribute(value=holder, attr=name):
                return attribute_of(self._value(holder), name)
            case ast.Subscript(value=holder, slice=key):
                return _subscript(self._value(holder), self._value(key), key)
            case ast.Slice(lower=None, upper=None, step=None):
                return constant(slice(None))
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left=left, op=operator, right=right):
                return self._binary(operator, self._value(left), self._value(right))
            case ast.Compare(left=left, ops=[comparison], comparators=[right]):
                return self._binary(comparison, self._value(left), self._value(right))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return constant(-number)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert(), operand=operand):
                signed = self._value(operand)
                return operations.combined([signed]) if isinstance(signed, Batch) else merged([signed])
            case ast.IfExp(test=test, body=body, orelse=otherwise):
                plain(self._value(test))
                return either(self._value(body), self._value(otherwise))
            case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
                is_exact = not any(isinstance(each, ast.Starred) for each in items)
                return Bundle(self._spread(items), self._depth, is_exact)
            case ast.Dict(keys=keys, values=values):
                merged(self._value(key) for key in keys if key)
                return Bundle(
                    [self._value(each) for each in values], self._depth, is_exact=False, is_dict=True
                )
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.Lambda():
                return self._closure(node)
            case ast.JoinedStr(values=parts):
                return self._text(parts)
        require(isinstance(node, ast.BoolOp | ast.Compare | ast.UnaryOp | ast.Slice | ast.NamedExpr))
        if isinstance(node, ast.NamedExpr):  # In a comprehension, it would outlive its row.
            require(not self._depth or node.target.id not in self._frame.variables)
            self._assign(node.target, result := self._value(node.value))
            return result
        return merged(self._value(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))

    def _variable(self, name: str) -> Value:
        frame = self._frame
        if name not in frame.variables:
            return constant(frame.outer.get(name, getattr(builtins, name, UNKNOWN)))
        value = frame.variables[name]
        require(value is not Marker.CARRIED and not isinstance(value, Filling))
        require(not (isinstance(value, Plain) and value.is_used_up and self._is_outer(value)))
        self._batch_uses += not is_plain(value)
        return value

    def _text(self, parts: list[ast.expr]) -> Value:
        fields = [(self._value(each.value), each) for each in parts if isinstance(each, ast.FormattedValue)]
        for value, each in fields:
            specification = self._value(each.format_spec) if each.format_spec else Plain()
            is_fixed = each.format_spec and ast.unparse(each.format_spec).rstrip("'\"").endswith(tuple("fe%"))
            if not (is_plain(value) and is_plain(specification)):
                return Marker.FROM_SIZE  # Fit for a log only.
            if not is_fixed:
                require_steady(plain(value).dtype)
        return Plain(may_be_time=False)

    def _binary(self, operator: ast.AST, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.Is | ast.IsNot) and isinstance(left, Batch) and known(right) is None:
            return Plain()
        if not (is_plain(left) and is_plain(right)):
            return operations.binary(operator, left, right)
        if isinstance(operator, ast.Mod) and isinstance(text := known(left), str):
            if "%s" in text or "%r" in text:
                require_steady(plain(right).dtype)
            return Plain()
        if isinstance(operator, ast.Div | ast.cmpop):
            return Plain()
        result = merged([left, right])
        is_a_container = isinstance(left, Bundle) or isinstance(right, Bundle)
        return result if is_a_container else replace(result, made_at=None if self._depth else result.made_at)

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                source = self._value(node.value)
                values += source.items if isinstance(source, Bundle) else [merged([source])]
            else:
                values.append(self._value(node))
        return values

    def _closure(self, node: ast.FunctionDef | ast.Lambda) -> LocalFunction:
        parameters = node.args
        ordered = [*parameters.posonlyargs, *parameters.args]
        pairs = [
            *zip(reversed(ordered), reversed(parameters.defaults), strict=False),
            *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True),
        ]
        defaults = {each.arg: self._value(default) for each, default in pairs if default}
        return LocalFunction(node, self._frame.variables, self._frame.outer, defaults)

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Value:
        before, first = dict(self._frame.variables), node.generators[0]
        source = self._value(first.iter)
        result: Value
        if isinstance(source, Batch | Rows):
            if (
                self._depth
                or len(node.generators) > 1
                or first.ifs
                or isinstance(node, ast.SetComp | ast.DictComp)
            ):
                raise AcrossRowsError
            with self._for_each_row():
                self._assign(first.target, operations.item_of(source))
                result = listed(plain(self._value(node.elt)))
        else:
            for each in node.generators:
                self._assign(each.target, _item(source if each is first else self._value(each.iter)))
                merged(map(self._value, each.ifs))
            if isinstance(node, ast.DictComp):
                plain(self._value(node.key))
            item = self._value(node.value if isinstance(node, ast.DictComp) else node.elt)
            result = Bundle([item], self._depth, is_exact=False, is_dict=isinstance(node, ast.DictComp))
            if isinstance(node, ast.GeneratorExp) and is_plain(result):
                result = replace(plain(result), is_used_up=True)
        self._frame.resume([before])
        return result

    def _call(self, node: ast.Call) -> Value:
        named: Variables = {}
        for keyword in node.keywords:
            value = self._value(keyword.value)
            if keyword.arg or not (isinstance(value, Bundle) and not value.items):
                named[keyword.arg or "**"] = value
        given = BatchArguments(self._spread(node.args), named, self.on_a_row)
        require("**" not in named or all(map(is_plain, given.values)))
        if not isinstance(node.func, ast.Attribute):
            return self.call(self._value(node.func), given, last_name(node.func))
        name, holder_node, variables = node.func.attr, node.func.value, self._frame.variables
        if isinstance(holder_node, ast.Name) and isinstance(
            filling := variables.get(holder_node.id), Filling
        ):
            require(name == "append")
            variables[holder_node.id] = Filling(filling.appends + 1, merged([filling.item, *given.values]))
            return Plain()
        return self._method(self._value(holder_node), name, given)

    def _method(self, holder: Value, name: str, given: BatchArguments) -> Value:
        if isinstance(holder, Batch) and name == "pipe" and given.positional:
            return self.call(given.positional[0], replace(given, positional=[holder, *given.positional[1:]]))
        if isinstance(holder, Batch | Accessor):
            require(not self._depth)
            return operations.method(holder, name, given)
        if isinstance(holder, Bundle) and name == "append":
            self._add(holder, given.values)
            return Plain()
        if name == "format" and isinstance(text := known(holder), str) and _ONLY_FLOATS.fullmatch(text):
            merged(given.values)
            return Plain()
        member = plain(attribute_of(plain(holder), name))
        gets_a_batch = not all(map(is_plain, given.values))
        if member.known is UNKNOWN and not member.path and (gets_a_batch or self._is_outer(member)):
            own = [each.function for each in self._reached if each.function.__qualname__.endswith(f".{name}")]
            if own:
                return any_of(self._follow(function, _bound(holder, given)) for function in own)
            if gets_a_batch and name in MODEL_METHODS:
                return operations.scored(name, given)
        return self.call(member, given, name)


def _bound(instance: Value, given: BatchArguments) -> BatchArguments:
    return replace(given, positional=[instance, *given.positional])


def _subscript(holder: Value, key: Value, key_node: ast.expr) -> Value:
    if isinstance(holder, Batch | Accessor):
        return operations.selection(holder, key, key_node)
    if isinstance(holder, Plain) and holder.path == "numpy.c_" and not is_plain(key):
        return operations.combined([key], Shape.TABLE)
    if isinstance(key, Batch):  # A look-up in an array. The labels of a series would come along.
        require(type(known(holder)).__name__ == "ndarray")
        return replace(key, dtype=Dtype.STEADY, may_be_time=known(holder).dtype.kind in "mMO")
    plain(key)
    if isinstance(holder, Bundle) and holder.is_exact and type(at := known(key)) is int:
        return holder.items[at] if -len(holder.items) <= at < len(holder.items) else any_of(holder.items)
    return holder if isinstance(holder, Bundle) and isinstance(key_node, ast.Slice) else _item(holder)


def _item(holder: Value) -> Value:
    return any_of(holder.items) if isinstance(holder, Bundle) and holder.items else merged([holder])


def _passes(source: Value) -> list[Value]:
    """The items with which to read a loop that is not over rows. Two passes show what one leaves the next."""
    return list(source.items) if isinstance(source, Bundle) and source.is_exact else [_item(source)] * 2


def _without_lists(variables: Variables) -> Variables:
    return {name: value for name, value in variables.items() if not isinstance(value, Filling)}
