import type {Conversion} from '../../models/conversions/conversion.js';
import type {Receipt} from '../../models/conversions/reshard.js';
import {columns} from './columns.js';

export function describeReceipt({details}: Conversion): string[] {
	const {components, notes} = details as Receipt;
	const rows = Object.entries(components).map(([component, outcome]) => ['', component, outcome]);
	return [...columns(rows), ...notes];
}
