// The one interpreter of the table's rules, for both saving and loading.
import {type Expression, named} from '../../core/expression.js';
import {inNaturalOrder} from './names.js';
import {type ConverterContext, type ConverterItem, copied, runOperations} from './operations.js';
import type {Direction, ConversionRule} from './rules.js';

/** Where a tensor goes. Tensors that go to one name through a converter are its inputs. */
export type Route = {name: string; converter?: {rule: ConversionRule; pattern: string}};

/** The tensors that a converter takes, or a single one that is at most renamed, and what they become. */
export type TensorConversion = {
	inputs: Expression[];
	outputs: Array<Pick<ConverterItem, 'tensor' | 'storage'>>;
};

export type Interpreter = {
	direction: Direction;
	route: (name: string) => Route;
	/** Applied to the names of a converter's outputs. */
	rename: (name: string) => string;
	setting: ConverterContext['setting'];
};

type Group = Route & {items: ConverterItem[]};

/** The conversions come in the order in which transformers would make them. */
export function convertTensors(tensors: Expression[], interpreter: Interpreter): TensorConversion[] {
	const groups: Group[] = [];
	const converterGroups = new Map<string, Group>();
	for (const tensor of inNaturalOrder(tensors)) {
		const route = interpreter.route(tensor.name);
		const item = copied(route.converter?.pattern ?? route.name, tensor);
		const group = route.converter && converterGroups.get(route.name);
		if (group) {
			group.items.push(item);
			continue;
		}

		groups.push({name: route.name, converter: route.converter, items: [item]});
		if (route.converter) {
			converterGroups.set(route.name, groups.at(-1)!);
		}
	}

	return groups.map(group => ({
		inputs: group.items.map(({tensor}) => tensor),
		outputs: outputsOf(group, interpreter),
	}));
}

function outputsOf({name, converter, items}: Group, interpreter: Interpreter): TensorConversion['outputs'] {
	const {direction, rename, setting} = interpreter;
	if (!converter) {
		return items.map(({tensor, storage}) => ({tensor: named(tensor, name), storage}));
	}

	const outputs = runOperations(items, {transform: converter.rule[direction], direction, setting});
	// `name` is that of the first output. The others differ from it in the part that their keys stand for.
	const firstName = name.replaceAll('*.', '0.');
	const firstKey = outputs.find(({key}) => firstName.includes(key))?.key;
	return outputs.map(({key, tensor, storage}) => {
		const fullName = firstKey === undefined ? key : firstName.replace(firstKey, () => key);
		return {tensor: named(tensor, rename(fullName)), storage};
	});
}

export const tensorsOf = (conversions: TensorConversion[]): Expression[] =>
	conversions.flatMap(({outputs}) => outputs.map(({tensor}) => tensor));
