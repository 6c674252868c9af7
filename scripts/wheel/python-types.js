// Spells TypeScript's types in Python. Each object type becomes a TypedDict.
import ts from 'typescript';

const keywords = new Set(`False None True and as assert async await break class continue def del elif else except
finally for from global if import in is lambda nonlocal not or pass raise return try while with yield`.split(/\s/));

export const isPythonName = name => /^[a-z]\w*$/i.test(name) && !keywords.has(name);

export const pascalCase = name => name.replaceAll(/(?:^|[^a-z\d]+)([a-z\d])/gi, (_, letter) => letter.toUpperCase());

export class PythonTypes {
	/** The source of each class, by its name. */
	classes = new Map();
	#names = new Map();
	#checker;

	constructor(checker) {
		this.#checker = checker;
	}

	/** An annotation for a value of this type that has been through JSON. A new class is named after `name`. */
	annotate(type, name) {
		const members = (type.isUnion() ? type.types : [type]).filter(({flags}) => !(flags & ts.TypeFlags.VoidLike));
		const literals = members.filter(member => member.isLiteral()).map(({value}) => JSON.stringify(value));
		const others = members.filter(member => !member.isLiteral()).map(member => this.#annotateOne(member, name));
		const annotations = new Set([...literals.length > 0 ? [`Literal[${literals.join(', ')}]`] : [], ...others]);
		const noneLast = [...annotations].toSorted((a, b) => Number(a === 'None') - Number(b === 'None'));
		return annotations.has('Any') ? 'Any' : noneLast.join(' | ') || 'None';
	}

	#annotateOne(type, name) {
		const checker = this.#checker;
		const {StringLike, NumberLike, BooleanLike, Null, Object: object, Intersection} = ts.TypeFlags;
		const simple = [[StringLike, 'str'], [NumberLike, 'float'], [BooleanLike, 'bool'], [Null, 'None']]
			.find(([flags]) => type.flags & flags);
		if (simple || !(type.flags & (object | Intersection))) {
			return simple?.[1] ?? 'Any';
		}

		if (checker.isArrayLikeType(type)) {
			return `list[${this.annotate(type.getNumberIndexType(), `${name}Item`)}]`;
		}

		const keys = type.getProperties().map(property => property.name);
		const values = type.getStringIndexType();
		if (values || keys.length === 0 || !keys.every(key => isPythonName(key))) {
			return `dict[str, ${values && keys.length === 0 ? this.annotate(values, `${name}Value`) : 'Any'}]`;
		}

		return this.#names.get(type) ?? this.#defineClass(type, name);
	}

	#defineClass(type, wanted) {
		let name = wanted;
		for (let number = 2; this.classes.has(name); number++) {
			name = `${wanted}${number}`;
		}

		this.#names.set(type, name);
		this.classes.set(name, '');
		const fields = type.getProperties().map(property => {
			const value = this.#checker.getTypeOfSymbol(property);
			const annotation = this.annotate(value, name + pascalCase(property.name));
			const mayBeAbsent = property.flags & ts.SymbolFlags.Optional
				|| (value.isUnion() && value.types.some(({flags}) => flags & ts.TypeFlags.Undefined));
			return `    ${property.name}: ${mayBeAbsent ? `NotRequired[${annotation}]` : annotation}`;
		});
		this.classes.set(name, [`class ${name}(TypedDict):`, ...fields].join('\n'));
		return name;
	}
}
