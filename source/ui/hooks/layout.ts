import {type DOMElement, measureElement} from 'ink';
import {type RefObject, useLayoutEffect, useRef, useState} from 'react';
import {useStore} from '../context.js';
import type {CellSize} from '../layout/text.js';

export type PaneLayout = CellSize & {
	/** Whether the terminal has cells to spare for borders. */
	hasBorders: boolean;
	/** It is both low and narrow, so a table's few columns go without a header. */
	isSmall: boolean;
	/** The width inside a screen's border and margins. */
	contentWidth: number;
};

/** The terminal's size, and what follows from it. */
export function useLayout(): PaneLayout {
	const {width, height} = useStore(({size}) => size);
	const hasBorders = width >= 60 && height >= 20;
	const isSmall = width < 60 && height < 16;
	return {width, height, hasBorders, isSmall, contentWidth: Math.max(1, width - (hasBorders ? 4 : 2))};
}

export type BoxRef = RefObject<DOMElement | null>;

/** The height that flexbox has given the `Box` with this ref. Until that is known, it is `estimate`. */
export function useMeasuredHeight(estimate: number): [BoxRef, number] {
	const ref = useRef<DOMElement>(null);
	const [height, setHeight] = useState(estimate);
	// It measures after each render, so a resize must cause one.
	useLayout();
	useLayoutEffect(() => {
		if (ref.current) {
			setHeight(measureElement(ref.current).height);
		}
	});
	return [ref, height];
}
