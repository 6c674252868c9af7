export type {AppOptions} from './context.js';
