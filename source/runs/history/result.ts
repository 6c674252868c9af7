// What `ckptop history --json` prints.
import type {JsonCurves} from '../curves.js';

/** Each list has one value for each of `saves`, or null where that save was not measured. */
type Norms = {
	name: string;
	norms: Array<number | null>;
	/** Relative to the save before, and divided by the steps between the two. */
	changes: Array<number | null>;
};

type Sign = {
	tensor: string;
	/** The index within a fused tensor of experts. */
	expert?: number;
	step: number;
	message: string;
};

/** One event, however many tensors show it. */
export type Finding = {
	kind: 'frozen' | 'zeros' | 'denormals' | 'jump' | 'non-finite';
	/** The first of `tensors`, and its expert. Null if it is only about the whole model or the loss. */
	tensor: string | null;
	expert?: number;
	/** The first save that shows it, and that save's step. If only the log does so far, null and the logged step. */
	save: string | null;
	step: number;
	message: string;
	/** Every tensor that shows it, earliest first. */
	tensors: Sign[];
};

type HistorySave = {
	name: string;
	/** Null if the trainer has rotated it away. */
	path: string | null;
	step: number;
};

export type History = {
	dir: string;
	/** The files of the log that was taken. */
	logs: string[];
	curves: JsonCurves;
	/** How many saves are still to be read. It is 0 but in a partial result. */
	unread: number;
	/** Oldest first. */
	saves: Array<HistorySave & {status: string; norm: number | null}>;
	/** In a very wide model, tensors that differ only by an index share a row, whose name has `*` for the index. */
	layers: Array<Norms & {tensors: Norms[]}>;
	/** Earliest first. */
	findings: Finding[];
	/** The last good save before the first finding. */
	last_good: HistorySave | null;
	resume: string | null;
};
