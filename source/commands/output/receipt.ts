import type {Conversion} from '../../operations/conversion.js';
import type {Receipt} from '../../operations/reshard.js';
import {columns} from './columns.js';

export function describeReceipt({details}: Conversion): string[] {
	const {components, notes} = details as Receipt;
	const rows = Object.entries(components).map(([component, outcome]) => ['', component, outcome]);
	return [...columns(rows), ...notes];
}
