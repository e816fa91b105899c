import { Component, type PropsWithChildren } from "react";

import { Notice } from "./notice";

/** Keeps a page that fails from taking the navigation with it. */
export class Boundary extends Component<PropsWithChildren, { failure?: string }> {
  override state: { failure?: string } = {};

  static getDerivedStateFromError(error: unknown) {
    return { failure: String(error) };
  }

  override render() {
    return this.state.failure ? <Notice tone="bad">This page has failed: {this.state.failure}</Notice> : this.props.children;
  }
}
