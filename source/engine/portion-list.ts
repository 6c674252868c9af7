import {createNumberList, numberAt, pushNumber} from '../core/number-list.js';
import type {PlanAction, Portion} from './portions.js';

/** Actions by their numbers. Each may be made anew when it is asked for. */
export type Actions = Pick<PlanAction[], 'length' | 'at'>;

/** Portions as rows of numbers, since a save from thousands of ranks has millions. Most are one piece of an action. */
export class PortionList {
	private readonly actions: Actions;
	private readonly actionNumbers = createNumberList();
	/** Counted from 1, so that 0 can stand for the whole action. */
	private readonly pieces = createNumberList();
	private readonly others = new Map<number, Portion>();

	constructor(actions: Actions) {
		this.actions = actions;
	}

	/** `portion` is one of those of `action`, which has `actionNumber`. Returns its row. */
	add(portion: Portion, action: PlanAction, actionNumber: number): number {
		const row = this.pieces.length;
		pushNumber(this.actionNumbers, actionNumber);
		pushNumber(this.pieces, (portion.piece ?? -1) + 1);
		if (portion.action !== action || portion.box) {
			this.others.set(row, portion);
		}

		return row;
	}

	at(row: number): Portion {
		const piece = numberAt(this.pieces, row) === 0 ? undefined : numberAt(this.pieces, row) - 1;
		return this.others.get(row) ?? {action: this.actions.at(numberAt(this.actionNumbers, row))!, piece};
	}
}
