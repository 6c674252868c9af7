import type {Box} from '../../core/box.js';
import type {Computed, Header} from '../../core/expression.js';
import type {StepExpression, StepTensor} from '../steps.js';

/** A node of an expression as a worker has it, with its operation's own settings. */
export type OperationNode<Settings = unknown> = Computed<StepTensor> & Settings;

/**
One kind of arithmetic on tensors. A worker computes a node one window at a time: a box that is small enough for its
memory. The main thread asks `roundOut` and `inputBoxes` too, to learn what each worker will read.
*/
export type Operation<Settings = unknown> = {
	/** For an operation that needs whole rows or blocks: the box to compute in place of `box`, and then crop. */
	roundOut?: (node: Computed<Header> & Settings, box: Box) => Box;
	/** The box of each input that a box of the result is made from. By default it is the same box. */
	inputBoxes?: (node: Computed<Header> & Settings, box: Box) => Box[];
	/**
	A second tensor that `compute` finds on its way, such as a quantiser's scales: the operation of its node, which has
	the same `inputs`, and how many of its bytes come with a box.
	*/
	byproduct?: {operation: string; bytesWith: (node: Computed<Header> & Settings, box: Box) => number};
	cost?: (node: OperationNode<Settings>) => OperationCost;
	/** For an operation that needs statistics of its whole inputs. See engine/statistics.ts. */
	measuring?: {
		/** About how often `measure` reads the inputs. With 0, this node needs no statistics. */
		passes: (node: Computed<Header> & Settings) => number;
		/** A little plain data, which `compute` then finds as the node's `statistics`. */
		measure: (node: OperationNode<Settings>, source: ValueSource) => unknown;
	};
	/**
	Puts a box of the result at `pointer`, in row-major order. Returns how many finite values overflowed to Inf.
	A kernel may write a little past the end, which the caller undoes.
	*/
	compute: (node: OperationNode<Settings>, box: Box, pointer: number, source: ValueSource) => number;
};

/** What decides the size of a window. */
export type OperationCost = {
	/** It needs no buffer beside the result, so a window may hold more elements. */
	isInPlace?: boolean;
	/** Windows are cheapest at a multiple of this many elements. */
	blockElements?: number;
	/** No window may have fewer elements, whatever memory that takes. */
	leastElements?: number;
	/** How many of its first inputs are as large as the result, if not all are. The costs of the rest are ignored. */
	largeInputs?: number;
};

/** How an operation reaches its inputs. */
export type ValueSource = {
	/** Lends `use` a box of an expression, in row-major order. */
	withValues: <Result>(expression: StepExpression, box: Box, use: (pointer: number) => Result) => Result;
	/** Puts a box of an expression at `pointer`. */
	evaluate: (expression: StepExpression, box: Box, pointer: number) => void;
	/** Cuts a box of any size into windows. */
	windowsOf: (expression: StepExpression, box: Box) => Iterable<Box>;
	/** A quantiser adds the squares of the values that it encodes, and of their errors, for the result to report. */
	readonly quantised: {squares: number; errorSquares: number};
	/** Set if the step writes the operation's byproduct too. `offset` counts from that tensor's first byte. */
	writeByproduct?: (data: Uint8Array, offset: number) => void;
	/** The files that a box is read from, for an error to name. */
	filesOf: (expression: StepExpression, box: Box) => string[];
};
