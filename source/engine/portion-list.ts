import {NumberList} from '../core/number-list.js';
import type {PlanAction, Portion} from './portions.js';

/** Actions by their numbers. Each may be made anew when it is asked for. */
export type Actions = Pick<PlanAction[], 'length' | 'at'>;

/** Portions as rows of numbers, since a save from thousands of ranks has millions. Most are one piece of an action. */
export class PortionList {
	private readonly actions: Actions;
	private readonly actionNumbers = new NumberList();
	/** Counted from 1, so that 0 can stand for the whole action. */
	private readonly pieces = new NumberList();
	private readonly others = new Map<number, Portion>();

	constructor(actions: Actions) {
		this.actions = actions;
	}

	/** `portion` is one of those of `action`, which has `actionNumber`. Returns its row. */
	add(portion: Portion, action: PlanAction, actionNumber: number): number {
		const row = this.pieces.length;
		this.actionNumbers.push(actionNumber);
		this.pieces.push((portion.piece ?? -1) + 1);
		if (portion.action !== action || portion.box) {
			this.others.set(row, portion);
		}

		return row;
	}

	at(row: number): Portion {
		const piece = this.pieces.at(row) === 0 ? undefined : this.pieces.at(row) - 1;
		return this.others.get(row) ?? {action: this.actions.at(this.actionNumbers.at(row))!, piece};
	}
}
