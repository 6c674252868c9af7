import type {Size} from '../layout/size.js';
import {useStore} from './use-store.js';

export type Layout = Size & {
	/** Whether the terminal has cells to spare for borders. */
	hasBorders: boolean;
	/** The width inside a screen's border and margins. */
	contentWidth: number;
};

/** The terminal's size, and what follows from it. */
export function useLayout(): Layout {
	const {width, height} = useStore(({size}) => size);
	const hasBorders = width >= 60 && height >= 20;
	return {width, height, hasBorders, contentWidth: Math.max(1, width - (hasBorders ? 4 : 2))};
}
