import type {Box} from '../../core/box.js';
import type {StepExpression} from '../steps.js';

/** How an operation gets the values of its inputs. The evaluator provides it. */
export type ValueSource = {
	withValues: <Result>(expression: StepExpression, box: Box, use: (pointer: number) => Result) => Result;
};
